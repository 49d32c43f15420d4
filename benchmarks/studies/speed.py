"""The studies' speed and memory: python -m benchmarks.studies.speed PART COVID_FOLDER"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.studies.covid import UNTIL, files
from benchmarks.tables.common import print_table, silence, timed
from evopolicy.studies.covid.history import HORIZON, MAXIMA, NAMES, WINDOW, Timeline
from evopolicy.studies.covid.lstm import growth_ratios
from evopolicy.studies.covid.lstm_training import fit_lstm, next_ratio
from evopolicy.studies.covid.models import fit_model, under_plans
from evopolicy.studies.covid.oxford import read_history

Rows = Iterator[dict[str, Any]]


@jax.jit
def jax_rollout(layers: list[Any], start: tuple[Any, ...], people: Any, plans: Any) -> Any:
    """The whole rollout as one compiled scan, with every place and plan in one batch."""

    def day(state: tuple[Any, ...], today: Any) -> tuple[tuple[Any, ...], Any]:
        ratios, levels, week, spared = state
        levels = jnp.concatenate([levels[1:], today[None]])
        ratio = next_ratio(layers, ratios, levels).clip(0, 2)
        counted = jnp.clip((ratio * spared / people - 1) * week.sum(axis=0) + week[0], 0, spared)
        ratios, week = (
            jnp.concatenate([ratios[1:], ratio[None, :, None]]),
            jnp.concatenate([week[1:], counted[None]]),
        )
        return (ratios, levels, week, spared - counted), counted

    return jax.lax.scan(day, start, plans)[1]


def in_jax(model: Any, history: Timeline, plans: np.ndarray) -> Any:
    def tiled(values: np.ndarray) -> Any:
        return jnp.asarray(np.tile(values, len(plans)), jnp.float32)

    ratios = tiled(growth_ratios(history, "cases")[-WINDOW:].clip(0, 2))[:, :, None]
    start = (
        ratios,
        tiled(history.levels[-WINDOW:]).swapaxes(1, 2),
        tiled(history.recent("cases", 7)),
        tiled(history.spared("cases")),
    )
    days = jnp.asarray(plans.transpose(1, 0, 3, 2).reshape(HORIZON, -1, len(MAXIMA)))
    given = [own for _, own in model.channels], start, tiled(history.populations), days
    return lambda: np.asarray(jax_rollout(*given)).reshape(HORIZON, len(plans), -1).swapaxes(0, 1)


def rollouts(folder: Path) -> Rows:
    """Place-days a second under random plans, after compiling: the best of four."""
    rng, history = np.random.default_rng(0), read_history(**files(folder)).before(408)
    lstm, default = (
        fit_lstm(history, "cases", 0, rng, epochs=3),
        fit_model(history, "default", "cases", None, rng),
    )
    for count in (1, 4, 16):
        plans = np.floor(
            rng.random((count, HORIZON, len(MAXIMA), len(history.places))) * (MAXIMA[:, None] + 1)
        ).astype(np.float32)
        with threadpool_limits(1, "blas"):
            ours, counts = timed(partial(under_plans, lstm.outset(history, HORIZON), plans), 4)
            fast = timed(partial(under_plans, default.outset(history, HORIZON), plans), 4)[0]
        theirs, expected = timed(in_jax(lstm, history, plans), 4)
        speeds = {"plain JAX": theirs, "paper": ours, "default": fast}
        yield (
            {"rollouts": counts.size // HORIZON}
            | {name: f"{counts.size / seconds:,.0f}" for name, seconds in speeds.items()}
            | {
                "paper / JAX": theirs / ours,
                "difference": f"{np.abs(counts - expected).sum() / expected.sum():.0e}",
            }
        )


def whole(*arguments: object, cache: str | None = None) -> dict[str, Any]:
    """A command's wall time and peak memory. A new `cache` folder makes it compile everything."""
    started, words = time.perf_counter(), list(map(str, arguments))
    environment = os.environ | ({"EVOPOLICY_CACHE": cache} if cache else {})
    child = subprocess.Popen(
        [sys.executable, "-m", "evopolicy", *words], stdout=subprocess.DEVNULL, env=environment
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{words} failed")
    shown = " ".join(Path(word).name for word in words) + " (cold)" * bool(cache)
    return {
        "command": shown,
        "seconds": f"{time.perf_counter() - started:.1f}",
        "GB": f"{usage.ru_maxrss / 1e6:.2f}",
    }


def _covid_fit(folder: Path, run: Path) -> tuple[object, ...]:
    return (
        "covid",
        "fit",
        files(folder)["data"],
        "--populations",
        files(folder)["populations"],
        "--until",
        UNTIL,
        "--out",
        run,
    )


def covid(folder: Path) -> Rows:
    with tempfile.TemporaryDirectory() as scratch:
        run, contest = Path(scratch) / "run", folder / "xprize"
        yield whole(*_covid_fit(folder, run), cache=f"{scratch}/cache")
        given = run, "-s", "2021-02-12", "-e", "2021-05-12", "-ip", contest / "2020-08-01_2020-08-04_ip.csv"
        yield whole("covid", "predict", *given, "-o", f"{scratch}/predicted.csv")
        given = *given[:-1], files(folder)["data"], "-c", Path(scratch) / "costs.csv"
        given[-1].write_text(_equal_costs(read_history(**files(folder))))
        yield whole("covid", "prescribe", *given, "-o", f"{scratch}/prescribed.csv")


def _equal_costs(history: Timeline) -> str:
    rows = (f'"{country}",' + ",".join("1" * len(NAMES)) for country, _ in history.places)
    return "\n".join([",".join(["CountryName", *NAMES]), *rows])


def paper(folder: Path) -> Rows:
    with tempfile.TemporaryDirectory() as scratch:
        yield whole(*_covid_fit(folder, Path(scratch) / "run"), "--preset", "paper")


def landuse(_: Path) -> Rows:
    """10 million simulated rows."""
    with tempfile.TemporaryDirectory() as scratch:
        table = f"{scratch}/10M.parquet"
        yield whole("landuse", "simulate", "--cells", 58_500, "--out", table)
        yield whole("landuse", "fit", table, "--out", f"{scratch}/run", cache=f"{scratch}/cache")


PARTS = {part.__name__: part for part in (rollouts, covid, paper, landuse)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    given = parser.parse_args()
    silence()
    print_table(PARTS[given.part](given.folder))
