"""The manual's examples, and which of them cannot run in a test."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_SAME = {"": "sh", "bash": "sh"}
_NAMED = re.compile(r"# (\w+\.\w+)\n")
# Why not to run a command or a block that matches. A test reaches nothing but its own folder and process.
_NOT_RUN = {
    r"^(pip|uv|apt-get|git) ": "installs software",
    r"^make ": "builds an environment of its own",
    r"^python (-m benchmarks\.|examples/)": "is a benchmark",
    r"^(sbatch|srun|squeue|scancel|dask|ssh) |#SBATCH|SLURMCluster|dask_jobqueue": "needs a cluster",
    r"\w://|(--cluster[ =]|cluster=\")(?!local\b)": "needs another machine",
}


@dataclass(frozen=True)
class Example:
    """One shell command, or one whole block of any other kind."""

    place: str
    language: str
    text: str
    file: str | None = None  # the name to save it under

    @property
    def words(self):
        return shlex.split(self.text)

    @property
    def why_not_run(self):
        return next((why for pattern, why in _NOT_RUN.items() if re.search(pattern, self.text)), None)


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def examples_of(page):
    found = []
    for block in tokens_of(page):
        if block.type not in ("fence", "code_block"):
            continue
        language, _, file = block.info.partition(" ")
        language, place = _SAME.get(language, language), f"{page.name}:{block.map[0] + 1}"
        if named := _NAMED.match(block.content):
            file = named[1]
        if language == "sh" and not file and not block.content.startswith("#!"):
            found += [Example(place, "sh", command) for command in _commands(block.content)]
        elif language != "text":
            found.append(Example(place, language, block.content, file or None))
    return found


def _commands(script):
    """Without comments. A command goes on after a backslash, or inside quotes."""
    pending = ""
    for line in script.replace("\\\n", "").splitlines(keepends=True):
        pending += line
        try:
            words = shlex.split(pending, comments=True)
        except ValueError:
            continue
        pending = ""
        if words:
            yield shlex.join(words)
    assert not pending, f"a quote is never closed in {pending}"
