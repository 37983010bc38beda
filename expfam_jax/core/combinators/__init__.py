"""New declarations from old: truncated, pushed through a bijection, or joined independently."""
