"""Sliding-window features of each connection."""
