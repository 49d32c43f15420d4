"""A checkpoint: what a command was asked, and how far each of its searches has come. One zip file."""

import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evopolicy.errors import InputError
from evopolicy.runs.files import keep_access, write_durably
from evopolicy.runs.folder import CHECKPOINT, FORMAT, UNFINISHED, check_format, damaged, drafting
from evopolicy.runs.inputs import Inputs
from evopolicy.runs.record import Record

_REQUEST, _SUFFIXES = "request.json", ("json", "safetensors")


class Request(Record):
    format: int = FORMAT
    command: str
    settings: dict[str, Any]
    inputs: dict[str, Inputs]
    results: int = 0  # how many earlier results of this run the user has seen
    seconds: dict[str, float] = {}  # noqa: RUF012  (spent so far, by stage)


@dataclass(frozen=True)
class Checkpoint:
    request: Request
    stages: dict[str, tuple[bytes, bytes]]  # by name, a packed record

    @staticmethod
    def read(folder: Path, name: str) -> "Checkpoint":
        try:
            with zipfile.ZipFile(folder / name) as archive:
                fields = dict(json.loads(archive.read(_REQUEST)))
                files = {entry: archive.read(entry) for entry in archive.namelist()}
        except Exception as error:  # a damaged zip file fails in many ways
            raise damaged(folder, name, error) from error
        check_format(folder, fields.get("format"))
        try:
            request = Request.model_validate(fields)
            stages = {each: (files[f"{each}.json"], files[f"{each}.safetensors"]) for each in request.seconds}
        except (KeyError, ValueError) as error:
            raise damaged(folder, name, error) from error
        return Checkpoint(request, stages)

    def write(self, folder: Path) -> None:
        """As the folder's unfinished run. The one before stays until this is whole."""
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            archive.writestr(_REQUEST, self.request.model_dump_json(indent=1))
            for name, packed in self.stages.items():
                for suffix, part in zip(_SUFFIXES, packed, strict=True):
                    archive.writestr(f"{name}.{suffix}", part)
        with drafting(folder) as drafts:
            write_durably(drafts / UNFINISHED, content.getvalue())
            for name in (CHECKPOINT, UNFINISHED):
                keep_access(folder / name, drafts / UNFINISHED)
            (drafts / UNFINISHED).replace(folder / UNFINISHED)


def holds_progress(folder: Path) -> bool:
    """Whether an unfinished run there has begun to search. One that cannot be read might have."""
    try:
        return (folder / UNFINISHED).is_file() and bool(Checkpoint.read(folder, UNFINISHED).stages)
    except InputError:
        return True
