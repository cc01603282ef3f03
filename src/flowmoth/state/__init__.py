"""What a watch keeps between runs: a folder of Parquet files and one SQLite database."""
