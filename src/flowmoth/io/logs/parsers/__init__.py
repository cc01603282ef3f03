"""One file for each sensor: its parsers, and the `FORMATS` by which its logs are known."""
