"""Models of what an action leads to."""
