"""RHEA's strategy, which lives with the NSGA-II whose state it shares."""

from evopolicy.search.nsga2 import Rhea as Rhea
