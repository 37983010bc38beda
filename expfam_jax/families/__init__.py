"""The built-in families: declarations and nothing else."""
