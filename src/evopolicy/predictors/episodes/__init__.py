"""Predictors that are learned from real episodes: of the next state, or of the discounted return."""
