from evopolicy.policies.table_policy import *  # noqa: F403  # STUB
