"""The `evopolicy` command."""

import atexit
import errno
import gc
import sys

import typer

from evopolicy.cli import study_commands, subcommands
from evopolicy.errors import InputError

app = typer.Typer(
    help="Evolve decision policies from a table of past decisions or on a control task.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(subcommands.app)
app.add_typer(study_commands.covid_app, name="covid")
app.add_typer(study_commands.landuse_app, name="landuse")


def main() -> None:
    # The libraries make very many objects that live for good. Searching them for cycles, while they are
    # imported and again at exit, took a fifth of a small `fit`.
    gc.set_threshold(100_000, 50, 100)
    atexit.register(gc.freeze)
    try:
        app(prog_name="evopolicy")
    except InputError as error:
        _fail(str(error), error)
    except OSError as error:  # as when the cache of compiled code, or a library's own files, fill the disk
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _fail(f"Cannot write {error.filename or 'a file'}: {error.strerror}. Free some space.", error)


def _fail(message: str, error: Exception) -> None:
    print(f"Error: {message}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
    sys.exit(2)
