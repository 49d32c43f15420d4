"""What every command that makes a run does around its work: lock the folder, checkpoint, and save."""

import inspect
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar, cast

from pydantic_core import to_jsonable_python

from evopolicy.errors import InputError
from evopolicy.progress import say
from evopolicy.runs.checkpoint import Checkpoint, Request, holds_progress
from evopolicy.runs.files import writing
from evopolicy.runs.folder import CHECKPOINT, UNFINISHED, check_destination, locked
from evopolicy.runs.inputs import Inputs
from evopolicy.runs.journal import Journal, journaling

Workflow = TypeVar("Workflow", bound=Callable[..., Any])

# A checkpoint from elsewhere must not choose where to write, or where to send code and rows.
NEVER_KEPT = ("out", "overwrite", "cluster")
WORTH_KEEPING = 10.0  # seconds. A command that fails sooner leaves nothing in the way of the next try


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
            with journaling(journal):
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


def resumable(
    command: str, files: tuple[str, ...] = (), code: tuple[str, ...] = (), counted: str = "generations"
) -> Callable[[Workflow], Workflow]:
    """Serve a workflow's `out` and `overwrite`. Given the same arguments, it must do the same again.

    `resume` calls it anew, and its searches then `recall` their state in place of starting.
    """

    def decorate(workflow: Workflow) -> Workflow:
        recipe = RECIPES[command] = Recipe(command, workflow, files, code, counted)

        @wraps(workflow)
        def start(*positional: Any, **keywords: Any) -> Any:
            signature = inspect.signature(workflow)
            signature.bind(*positional, **keywords)
            arguments = dict(zip(signature.parameters, positional, strict=False)) | keywords
            if arguments.get("out") is None:
                with journaling(None):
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
    return (
        value.tolist()
        if hasattr(value, "tolist")
        else dict(value)
        if isinstance(value, Mapping)
        else str(value)
    )


def _how_to_resume(folder: Path) -> str:
    return f"The work so far is kept. To go on: evopolicy resume {shlex.quote(str(folder))}"
