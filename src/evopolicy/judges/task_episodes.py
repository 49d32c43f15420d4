from evopolicy.judges.episodes import *  # noqa: F403  # STUB
