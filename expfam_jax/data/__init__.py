"""From what users hold to rows that can be summed."""
