"""Distilling any policy into rule sets, by evolution."""
