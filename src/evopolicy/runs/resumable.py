# STUB
from evopolicy.runs.driver import NEVER_KEPT as NEVER_KEPT
from evopolicy.runs.driver import RECIPES as RECIPES
from evopolicy.runs.driver import Recipe as Recipe
from evopolicy.runs.driver import resumable as resumable
