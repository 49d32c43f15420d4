from evopolicy.experts.imitation.table_distiller import SAMPLE_ROWS as SAMPLE_ROWS  # STUB
from evopolicy.experts.imitation.table_distiller import ContextSample

Sample = ContextSample  # STUB
