"""Scorers, calibration, explanations and the model file."""
