"""The steps of `rules`, which `fit` also takes for its recommended policy."""
