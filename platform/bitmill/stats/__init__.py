"""Statistics, on arrays alone."""
