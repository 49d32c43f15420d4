"""The what-if page and its API."""
