"""Weighted nearest neighbours."""
