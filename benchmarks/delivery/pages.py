"""What a report costs, and how fast a served run answers a what-if, on simulated tables."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import numpy as np

import evopolicy
from benchmarks.tables.common import print_table, silence, timed
from benchmarks.tables.scale import large_table
from evopolicy.report.portraits import portray
from evopolicy.results.table_run import TableRun
from tests.browsing import served

_QUESTIONS = 300
# The first report of a process also imports Jinja, compiles the templates and reads Plotly.
_FIRST_REPORT = """
import sys, time, evopolicy
run = evopolicy.load(sys.argv[1])
run.provenance if run.summary["kind"] == "table" else run.policy()
started = time.perf_counter()
open(sys.argv[2], "w", encoding="utf-8").write(run.report().html())
print(time.perf_counter() - started)
"""


def prepare(folder: Path, rows: int) -> None:
    """Runs that are already in the folder are kept, so that the timings can be taken apart from the fits."""
    if not (folder / "xor").exists():
        evopolicy.evolve("xor", folder / "xor")
    if not (folder / "demo").exists():
        evopolicy.demo(out=folder / "demo")
    if not (folder / "large").exists():
        table = large_table(rows)
        problem = {
            "action": "dose,channel",
            "maximize": "outcome",
            "minimize": "dose + 2 * (channel = 'phone') AS cost",
        }
        evopolicy.fit(table, out=folder / "large", context=table.columns[:-3], **problem)


def portrait_seconds(run: TableRun) -> float:
    harness = run.policies.harness
    contexts = harness.encoder.encode(run.provenance.sample.values())
    taken = np.repeat(harness.guard.usual[:1].T, len(contexts), axis=1).clip(
        *harness.space.bounds[:, :, None]
    )
    return timed(partial(portray, harness, list(run.policies.front.values()), contexts, taken), repeats=3)[0]


def reports(folder: Path) -> Iterator[dict[str, object]]:
    for name in ("xor", "demo", "large"):
        run, page = evopolicy.load(folder / name), folder / "page.html"
        command = [sys.executable, "-c", _FIRST_REPORT, folder / name, page]
        first = min(float(subprocess.run(command, capture_output=True, check=True).stdout) for _ in range(2))
        data = re.search('type="application/json">(.*?)</script>', page.read_text("utf-8"))[1]
        is_table = isinstance(run, TableRun)
        yield {
            "run": f"{name}, {run.summary['rows']['used']:,} rows" if is_table else name,
            "MB": f"{page.stat().st_size / 1e6:.2f}",
            "of which data": f"{len(data) / 1e6:.2f}",
            "group means, s": portrait_seconds(run) if is_table else "",
            "first page, s": first,
            "later page, s": timed(lambda run=run: run.report().html(), repeats=3)[0],
        }


def answer(connection: HTTPConnection, path: str, question: object = None) -> dict:
    body = question and json.dumps(question)
    connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    content = json.load(response)
    assert response.status == 200, content
    return content


def what_ifs(folder: Path) -> Iterator[dict[str, object]]:
    """Each question has another row, policy and amount. The peer is the same server's plainest answer."""
    rng = np.random.default_rng(0)
    for name in ("demo", "large"):
        with served(folder / name) as url:
            ask = partial(answer, HTTPConnection(url.removeprefix("http://")))
            problem, plain, times = ask("/api/problem"), [], []
            action = problem["actions"][0]
            for number in range(1, _QUESTIONS + 1):
                seconds, row = timed(partial(ask, f"/api/rows/{number}"))
                changes = {action["name"]: int(rng.uniform(action["low"], action["high"]))}
                question = {
                    "context": row["context"],
                    "policy": rng.choice(problem["policies"]),
                    "actions": changes,
                }
                plain.append(seconds)
                times.append(timed(partial(ask, "/api/what-if", question))[0])
        median, slow, first, least = 1000 * np.array(
            [*np.quantile(times, [0.5, 0.95]), times[0], np.median(plain)]
        )
        figures = {
            "first, ms": first,
            "median": median,
            "95th percentile": slow,
            "fetching a row, median": least,
        }
        yield {"run": name, "context columns": len(problem["context"])} | {
            k: f"{v:.1f}" for k, v in figures.items()
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the runs")
    arguments = parser.parse_args()
    silence()
    with tempfile.TemporaryDirectory() as scratch:
        prepare(arguments.keep or Path(scratch), arguments.rows)
        for measure in (reports, what_ifs):
            print_table(measure(arguments.keep or Path(scratch)))
            print()
