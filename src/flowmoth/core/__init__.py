"""The types that flow between stages, and runtime helpers."""
