"""Domain names: which one a connection has, and how well known it is."""
