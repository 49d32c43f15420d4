"""What every Numba kernel shares."""
