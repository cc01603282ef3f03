"""Input that may never end: logs that are being written, and pipes."""
