"""Detections: one TOML file a behaviour, and the engine that runs them."""
