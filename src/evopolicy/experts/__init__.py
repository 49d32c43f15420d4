"""Distilling what others would do into policies that can be bred."""
