"""The driver of every command that makes a run: it owns the folder's lock, checkpoints, the bar and Ctrl-C.

A command is `resumable`, and hands the steps of each long search to a `Driver`.
"""

import inspect
import shlex
from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple, cast

from pydantic_core import to_jsonable_python
from safetensors import SafetensorError

from evopolicy.errors import InputError
from evopolicy.progress import progress_bar, say
from evopolicy.runs.checkpoint import Checkpoint, Journal, Request, holds_progress
from evopolicy.runs.files import writing
from evopolicy.runs.folder import CHECKPOINT, UNFINISHED, check_destination, damaged, locked
from evopolicy.runs.inputs import Inputs
from evopolicy.runs.record import Record, unpack

# A checkpoint from elsewhere must not choose where to write, or where to send code and rows.
NEVER_KEPT = ("out", "overwrite", "cluster")
WORTH_KEEPING = 10.0  # seconds. A command that fails sooner leaves nothing in the way of the next try
_PARTS = ("genome", "strategy")  # in any command, a name or an object of the user's own

_journal: ContextVar[Journal | None] = ContextVar("journal", default=None)


class Step(NamedTuple):
    """A point that a search can go on from."""

    checkpoint: Record
    seconds: float  # of search so far
    done: float  # the share of the budget
    detail: str  # beside the bar
    usable: bool  # whether stopping here leaves a result


@dataclass(frozen=True)
class Driver:
    """Takes the steps of one long search of a command."""

    stage: str  # its place in the checkpoint
    title: str  # its bar's

    def recall[AnyRecord: Record](self, kind: type[AnyRecord]) -> AnyRecord | None:
        """Its last step's checkpoint, if this run is being resumed."""
        journal = _journal.get()
        if journal is None or self.stage not in journal.checkpoint.stages:
            return None
        try:
            return unpack(kind, *journal.checkpoint.stages[self.stage])
        except (SafetensorError, ValueError) as error:
            raise damaged(journal.folder, UNFINISHED, error) from error

    def drive(self, steps: Iterable[Step]) -> bool:
        """Take the steps, and say whether Ctrl-C cut them short. Before a usable one it stops the command."""
        journal, usable = _journal.get(), False
        try:
            with progress_bar(self.title) as show:
                for step in steps:
                    usable = step.usable
                    if journal:
                        journal.note(self.stage, step.checkpoint, step.seconds)
                    show(step.done, step.detail)
        except KeyboardInterrupt:
            if not usable:
                raise
            return True
        return False


def earlier_results() -> int:
    """How often this run was finished, and so shown to the user, before it was resumed."""
    journal = _journal.get()
    return journal.checkpoint.request.results if journal else 0


@contextmanager
def _journaling(journal: Journal | None) -> Iterator[None]:
    """With None, as for a run that is not saved, the block's searches keep nothing."""
    token = _journal.set(journal)
    try:
        yield
    finally:
        _journal.reset(token)


@dataclass(frozen=True)
class Recipe:
    command: str
    workflow: Callable[..., Any]
    files: tuple[str, ...]  # the arguments that may name files, or be frames or runs
    code: tuple[str, ...]  # those that are a name or code, never a file
    counted: str  # the budget that is not time

    def request(self, arguments: Mapping[str, Any], folder: Path) -> Request:
        given = {name: value for name, value in arguments.items() if name not in NEVER_KEPT}
        inputs = {
            name: Inputs.of(value, folder, may_be_file=name in self.files)
            for name in (*self.files, *self.code)
            if (value := given.pop(name, None)) is not None
        }
        settings = to_jsonable_python(given, fallback=_plain, inf_nan_mode="constants")
        return Request(command=self.command, settings=settings, inputs=inputs)

    def carry_out(self, folder: Path, checkpoint: Checkpoint, arguments: Mapping[str, Any]) -> Any:
        """Do the work from a checkpoint, which may be empty, and save the run. Hold the folder's lock."""
        journal, started = Journal(folder, checkpoint), monotonic()
        inherited = holds_progress(folder)
        try:
            # Somebody's unfinished work stays until this has something to put in its place.
            if checkpoint.stages or not inherited:
                journal.write()
            with _journaling(journal):
                run = self.workflow(**arguments)
            journal.write()
            run.save(folder, overwrite=True)
        except KeyboardInterrupt:
            if journal.unwritten:
                journal.write()
            say(_how_to_resume(folder))
            raise
        except Exception as error:
            if journal.checkpoint.stages and (inherited or monotonic() - started >= WORTH_KEEPING):
                error.add_note(_how_to_resume(folder))
            elif not inherited:
                (folder / UNFINISHED).unlink(missing_ok=True)
            raise
        with writing(folder):
            (folder / UNFINISHED).replace(folder / CHECKPOINT)
        if run.summary["stopped"] == "interrupted":
            say(_how_to_resume(folder))
        return run


RECIPES: dict[str, Recipe] = {}


def resumable[Workflow: Callable[..., Any]](
    command: str, files: tuple[str, ...] = (), code: tuple[str, ...] = (), counted: str = "generations"
) -> Callable[[Workflow], Workflow]:
    """Serve a workflow's `out` and `overwrite`. Given the same arguments, it must do the same again.

    `resume` calls it anew, and its drivers then `recall` their state in place of starting.
    """

    def decorate(workflow: Workflow) -> Workflow:
        recipe = RECIPES[command] = Recipe(command, workflow, files, (*code, *_PARTS), counted)

        @wraps(workflow)
        def start(*positional: Any, **keywords: Any) -> Any:
            signature = inspect.signature(workflow, annotation_format=Format.STRING)
            signature.bind(*positional, **keywords)
            arguments = dict(zip(signature.parameters, positional, strict=False)) | keywords
            if arguments.get("out") is None:
                with _journaling(None):
                    return workflow(**arguments)
            folder, overwrite = Path(arguments["out"]), arguments.get("overwrite", False)
            check_destination(folder, overwrite)
            with locked(folder):
                check_destination(folder, overwrite)  # another command may have just finished there
                if not overwrite and holds_progress(folder):
                    raise InputError(
                        f"{folder} holds an unfinished run. Go on with `evopolicy resume`, choose another "
                        "--out, or add --overwrite."
                    )
                return recipe.carry_out(folder, Checkpoint(recipe.request(arguments, folder), {}), arguments)

        return cast(Workflow, start)

    return decorate


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else str(value)


def _how_to_resume(folder: Path) -> str:
    return f"The work so far is kept. To go on: evopolicy resume {shlex.quote(str(folder))}"
