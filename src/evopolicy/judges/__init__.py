"""Score a population."""
