"""The steps of `fit` and `update`."""
