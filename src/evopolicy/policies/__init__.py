"""A usable policy: encoder, genome, guard and requirements."""
