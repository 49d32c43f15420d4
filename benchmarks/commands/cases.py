"""Each command on simulated inputs of a usual size and, with `times` = 10, of ten times that."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import evopolicy


@dataclass(frozen=True)
class Call:
    """One call, which can be made from Python or typed."""

    size: str
    command: str
    given: tuple[Any, ...]
    options: dict[str, Any] = field(default_factory=dict)

    def make(self) -> Any:
        return getattr(evopolicy, self.command)(*self.given, **self.options)

    @property
    def words(self) -> list[str]:
        words = [self.command, *map(str, self.given)]
        for name, value in self.options.items():
            for one in value if isinstance(value, list) else [value]:
                words += [f"--{name.replace('_', '-')}"] + [str(one)] * (one is not True)
        return words


def table(
    path: Path,
    rows: int,
    columns: int = 10,
    levels: int = 8,
    amounts: int = 1,
    labels: int = 3,
    seed: int = 0,
) -> dict[str, Any]:
    """Writes a randomized table, and returns its roles."""
    rng = np.random.default_rng(seed)
    x, store = rng.standard_normal((columns, rows)).round(3), rng.integers(levels, size=rows)
    spend, offer = rng.uniform(0, 4, (amounts, rows)).round(2), rng.integers(labels, size=rows)
    pull = 1 + np.tanh(x[np.arange(amounts) % columns] + (store % 2))
    match = np.cos(offer * 2 * np.pi / labels - 2 * x[1]) * (offer > 0)
    frame = {f"x{index}": values for index, values in enumerate(x)} | {"store": [f"s{one}" for one in store]}
    actions = {f"spend{index}": values for index, values in enumerate(spend)}
    actions["offer"] = [f"o{one}" for one in offer]
    outcomes = {
        "sales": (pull * np.sqrt(spend)).sum(axis=0) + match + x[2] + rng.standard_normal(rows),
        "returns": 0.2 * spend[0] * (x[3] > 0) + 0.3 * (offer == 1) + rng.standard_normal(rows),
        "rating": match - 0.1 * (spend[0] - 2 - x[4]) ** 2 + rng.standard_normal(rows),
    }
    pl.DataFrame(frame | actions | outcomes).write_csv(path, float_precision=3)
    cost = " + ".join(name for name in actions if name != "offer")
    roles = {"context": ",".join(frame), "action": ",".join(actions), "randomized": True}
    return roles | {"maximize": ["sales"], "minimize": [f"{cost} AS cost"]}


def _out(path: Path) -> dict[str, Any]:
    return {"out": path, "overwrite": True}


def _fit(folder: Path, size: str, rows: int = 10_000, shape: Any = None, **options: Any) -> Call:
    roles = table(folder / "past.csv", rows, **shape or {})
    if options.pop("four", False):
        roles |= {"maximize": ["sales", "rating"], "minimize": [*roles["minimize"], "returns"]}
    return Call(size, "fit", (folder / "past.csv",), roles | options | _out(folder / "run"))


def _fitted(folder: Path, rows: int) -> Path:
    """A run that several cases share."""
    if not (run := folder / f"fitted{rows}").exists():
        evopolicy.fit(folder / "old.csv", **table(folder / "old.csv", rows), out=run)
    return run


def _new_rows(folder: Path, rows: int) -> Path:
    table(folder / "new.csv", rows, seed=1)
    return folder / "new.csv"


def _rows(times: int, usual: int = 10_000) -> str:
    return f"{usual * times:,} rows"


def _evolve(folder: Path, size: str, task: str = "snake", **options: Any) -> Call:
    return Call(
        size, "evolve", (task,), {"target": 10**4, "generations": 20} | options | _out(folder / "task")
    )


CASES: dict[str, Callable[[Path, int], Call]] = {
    "init": lambda at, times: Call(
        _rows(times), "init", (_new_rows(at, 10_000 * times),), _out(at / "p.toml")
    ),
    "fit": lambda at, times: _fit(at, _rows(times), 10_000 * times),
    "fit, wide": lambda at, times: _fit(at, f"{90 * times:,} columns", shape={"columns": 90 * times}),
    "fit, many levels": lambda at, times: _fit(at, f"{300 * times:,} levels", shape={"levels": 300 * times}),
    "fit, many offers": lambda at, times: _fit(at, f"{10 * times:,} labels", shape={"labels": 10 * times}),
    "fit, 12 actions": lambda at, times: _fit(at, _rows(times), 10_000 * times, {"amounts": 11}),
    "fit, 4 objectives": lambda at, times: _fit(at, _rows(times), 10_000 * times, four=True),
    "fit, 10 generations": lambda at, times: _fit(
        at, f"population {1000 * times:,}", population=1000 * times, generations=10
    ),
    "fit --genome graph": lambda at, times: _fit(at, _rows(times), 10_000 * times, genome="graph"),
    "fit --genome rules": lambda at, times: _fit(at, _rows(times), 10_000 * times, genome="rules"),
    "prescribe": lambda at, times: Call(
        _rows(times, 100_000),
        "prescribe",
        (_fitted(at, 10_000), _new_rows(at, 100_000 * times)),
        _out(at / "o.csv"),
    ),
    "update": lambda at, times: Call(
        _rows(times), "update", (_fitted(at, 10_000), _new_rows(at, 10_000 * times)), _out(at / "run")
    ),
    "rules": lambda at, times: Call(_rows(times), "rules", (_fitted(at, 10_000 * times),), {"seed": 1}),
    "export": lambda at, times: Call(
        _rows(times), "export", (_fitted(at, 10_000 * times),), {"format": "sql"} | _out(at / "policy.sql")
    ),
    "evolve, 20 generations": lambda at, times: _evolve(
        at, f"population {1000 * times:,}", population=1000 * times
    ),
    "evolve, large networks": lambda at, times: _evolve(at, f"{100 * times:,} neurons", hidden=100 * times),
    "evolve, Gymnasium": lambda at, times: _evolve(
        at, f"population {32 * times}", "gym:Acrobot-v1", population=32 * times, steps=50, generations=5
    ),
    "learn": lambda at, times: Call(
        f"{5 * times} episodes",
        "learn",
        ("flappy",),
        {"episodes": 5 * times, "steps": 200} | _out(at / "task"),
    ),
}
