import polars as pl

from evopolicy.tables.cells import BY_ORDER as BY_ORDER  # STUB
from evopolicy.tables.cells import CLEAR as CLEAR  # STUB
from evopolicy.tables.cells import PARTS as PARTS  # STUB
from evopolicy.tables.cells import RESPELLINGS as RESPELLINGS  # STUB
from evopolicy.tables.cells import TIMES as TIMES  # STUB
from evopolicy.tables.cells import to_dates


def parse_dates(keys: pl.Series, day_first: bool | None) -> tuple[pl.Series]:  # STUB
    return (to_dates(keys, day_first),)
