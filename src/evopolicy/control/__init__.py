"""The steps of `evolve` and `learn`."""
