"""Fits and their results."""
