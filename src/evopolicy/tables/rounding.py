from evopolicy.tables.sql_types import Rounding as Rounding  # STUB
