"""What is kept between runs: a folder of Parquet files and one SQLite database."""
