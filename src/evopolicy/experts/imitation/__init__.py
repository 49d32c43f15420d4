"""Distilling any policy into rule sets: cost-sensitive behaviour cloning by a memetic algorithm."""
