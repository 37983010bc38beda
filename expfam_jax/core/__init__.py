"""Families, distributions and what is derived from the log-partition."""
