"""The scorers that a model combines, a folder each."""
