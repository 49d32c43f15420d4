from evopolicy.tables.cells import CURRENCY_WORDS as CURRENCY_WORDS  # STUB
from evopolicy.tables.cells import PLAIN as PLAIN  # STUB
from evopolicy.tables.cells import parse_numbers as parse_numbers  # STUB
