from evopolicy.judges.task import *  # noqa: F403  # STUB
