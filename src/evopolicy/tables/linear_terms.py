from evopolicy.tables.expressions import CONSTANT as CONSTANT  # STUB
from evopolicy.tables.expressions import linear_terms as linear_terms  # STUB
