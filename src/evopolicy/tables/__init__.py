"""Reading tables, the roles of their columns, and expressions over them."""
