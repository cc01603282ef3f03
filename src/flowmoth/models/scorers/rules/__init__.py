"""Learned TSK+ rules."""
