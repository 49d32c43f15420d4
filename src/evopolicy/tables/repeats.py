from evopolicy.tables.ledger import repeated_rows as repeated_rows  # STUB
