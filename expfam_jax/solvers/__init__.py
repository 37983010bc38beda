"""Fisher scoring, its linear algebra and its derivatives."""
