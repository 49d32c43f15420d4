"""What a run's folder says, without its timings."""

import hashlib
import json
from pathlib import Path

_TIMINGS = ("seconds", "search_seconds")


def result_of(folder, apart=()):
    """Its summary, and a hash of each file of arrays."""
    summary = json.loads((Path(folder) / "summary.json").read_text())
    arrays = {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest()
        for path in Path(folder).glob("*.safetensors")
    }
    return {key: value for key, value in (summary | arrays).items() if key not in (*_TIMINGS, *apart)}


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
