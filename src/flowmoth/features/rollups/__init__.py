"""Hourly rollups: the long memory, which grows with entities and not with connections."""
