"""A checkpoint: what a command was asked, and how far each of its searches has come. One zip file."""

import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from pydantic import model_validator

from evopolicy.errors import InputError
from evopolicy.runs.files import keep_access, write_durably
from evopolicy.runs.folder import CHECKPOINT, FORMAT, UNFINISHED, check_format, damaged, drafting
from evopolicy.runs.inputs import Input, Inputs
from evopolicy.runs.record import Record, pack

_REQUEST, _SUFFIXES = "request.json", ("json", "safetensors")
LEAST_PAUSE = 1.0  # seconds between writes
_MOST_SHARE = 0.02  # of the time that may go on writing


class Request(Record):
    format: int = FORMAT
    command: str
    settings: dict[str, Any]
    inputs: dict[str, Inputs]
    results: int = 0  # how many earlier results of this run the user has seen
    seconds: dict[str, float] = {}  # noqa: RUF012  (spent so far, by stage)

    @model_validator(mode="before")
    @classmethod
    def _words_as_inputs(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Some checkpoints have names among the settings for what may also be code."""
        if not isinstance(settings := fields.get("settings"), dict):
            return fields
        moved = settings.keys() & ({"genome", "propensity"} if fields.get("command") == "fit" else {"genome"})
        words = {name: Input(kind="word", name=settings[name]) for name in moved if settings[name]}
        inputs = fields.get("inputs", {}) | {
            name: Inputs(shape="one", items={"0": word}) for name, word in words.items()
        }
        return fields | {
            "settings": {name: value for name, value in settings.items() if name not in moved},
            "inputs": inputs,
        }


@dataclass(frozen=True)
class Checkpoint:
    request: Request
    stages: dict[str, tuple[bytes, bytes]]  # by name, a packed record

    @staticmethod
    def read(folder: Path, name: str) -> Checkpoint:
        try:
            with zipfile.ZipFile(folder / name) as archive:
                fields = dict(json.loads(archive.read(_REQUEST)))
                files = {entry: archive.read(entry) for entry in archive.namelist()}
        except Exception as error:  # a damaged zip file fails in many ways
            raise damaged(folder, name, error) from error
        check_format(folder, fields.get("format"))
        try:
            request = Request.model_validate(fields)
            stages = {
                stage: (files[f"{stage}.json"], files[f"{stage}.safetensors"]) for stage in request.seconds
            }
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


class Journal:
    """Writes the latest state of each stage to the checkpoint, as often as costs little."""

    def __init__(self, folder: Path, checkpoint: Checkpoint) -> None:
        self.folder, self.checkpoint = folder, checkpoint
        self.unwritten: dict[str, tuple[Record, float]] = {}
        self.due = monotonic() + LEAST_PAUSE

    def write(self) -> None:
        started, request = monotonic(), self.checkpoint.request
        seconds = request.seconds | {name: spent for name, (_, spent) in self.unwritten.items()}
        stages = self.checkpoint.stages | {name: pack(record) for name, (record, _) in self.unwritten.items()}
        self.checkpoint = Checkpoint(request.model_copy(update={"seconds": seconds}), stages)
        self.checkpoint.write(self.folder)
        self.unwritten = {}
        self.due = monotonic() + max(LEAST_PAUSE, (monotonic() - started) / _MOST_SHARE)

    def note(self, stage: str, record: Record, seconds: float) -> None:
        self.unwritten[stage] = record, seconds
        if monotonic() >= self.due:
            self.write()


def holds_progress(folder: Path) -> bool:
    """Whether an unfinished run there has begun to search. One that cannot be read might have."""
    try:
        return (folder / UNFINISHED).is_file() and bool(Checkpoint.read(folder, UNFINISHED).stages)
    except InputError:
        return True
