from evopolicy.policies.requirements import *  # noqa: F403  # STUB
