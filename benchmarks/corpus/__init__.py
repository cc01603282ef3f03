"""Infections found and false incidents on the public corpus, out of fold."""
