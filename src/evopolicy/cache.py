"""Where compiled code is kept between processes."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(part: str) -> Path:
    return Path(os.environ.get("EVOPOLICY_CACHE") or user_cache_path("evopolicy")) / part
