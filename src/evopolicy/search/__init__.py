"""The search loop, its strategies, fronts and lineage."""
