"""The steps that `update` adds to those of `fit`."""
