"""Putting records in order of time."""
