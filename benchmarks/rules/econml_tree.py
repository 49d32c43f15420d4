"""EconML's policy tree, run by `gain_kept` in the peers' environment. It replaces the file with its picks.

The tree has no limit on leaves, so it is grown to depth 3 (7 conditions at most) and to depth 4 (15 at
most, more than the rules may use), and the better one counts.
"""

import sys

import numpy as np
from econml.policy import PolicyTree

given = dict(np.load(sys.argv[1]))
trees = (
    PolicyTree(max_depth=depth, honest=False, min_balancedness_tol=0.5, random_state=0) for depth in (3, 4)
)
worth = given["worth"] - given["worth"].mean(axis=1, keepdims=True)
picks = [tree.fit(given["features"], worth).predict(given["fresh"]) for tree in trees]
np.savez(sys.argv[1], picks=picks)
