from evopolicy.search.strategy import Lineage as Lineage  # STUB
