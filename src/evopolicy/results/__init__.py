"""Finished runs, and what can be asked of them."""
