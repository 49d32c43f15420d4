"""Follows a page as its reader would, in the present folder and process, but with small budgets."""

import json
import re
import sys
import tomllib
from contextlib import nullcontext
from functools import partial
from importlib import import_module, invalidate_caches
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
import polars as pl
from fastapi.testclient import TestClient
from manual import stand_ins
from typer.testing import CliRunner

import evopolicy
from evopolicy.cli.main import app
from evopolicy.studies import covid, landuse

_SMALL = {"population": 16, "generations": 2}
# Keywords that replace an example's own.
_BUDGETS = {
    (evopolicy, "fit"): {"generations": 2},
    (evopolicy, "update"): {"generations": 2},
    (evopolicy, "learn"): _SMALL | {"episodes": 4},
    (evopolicy, "Learner"): _SMALL | {"episodes": 4},
    (covid, "fit"): _SMALL,
    (covid, "backtest"): {"first": "2021-01-01", "last": "2021-01-01"},
    (landuse, "simulate"): {"cells": 100},
    (landuse, "fit"): _SMALL | {"sample": 2000},
}
_WORD = re.compile(r"[\w./]+")
_WRITTEN = re.compile(r"""(?:--out |-o |out=['"])([\w./]+)""")


class Reader:
    def __init__(self, monkeypatch):
        self.names = {"__name__": "example", "run_trial": stand_ins.run_trial}
        self.server = None
        for (module, name), budget in _BUDGETS.items():
            monkeypatch.setattr(module, name, partial(_within, budget, getattr(module, name)))
        monkeypatch.setattr(evopolicy, "fit", partial(_fit, evopolicy.fit))
        monkeypatch.setattr(evopolicy, "evolve", partial(_evolve, evopolicy.evolve))
        monkeypatch.setattr("evopolicy.commands.demo._ROWS", 2000)
        monkeypatch.setattr("evopolicy.commands.demo._NEW_CUSTOMERS", 2000)
        # The page is served to `curl` below, and on no port.
        serving = import_module("evopolicy.web.serve")
        monkeypatch.setattr(serving, "listen", nullcontext)
        monkeypatch.setattr(serving, "run_server", self._serve)
        monkeypatch.syspath_prepend(Path.cwd())

    def follow(self, examples):
        for example in examples:
            try:
                self._follow(example)
            except Exception as error:
                error.add_note(f"In the example at {example.place}:\n{example.text}")
                raise

    def _follow(self, example):
        if example.file:
            Path(example.file).write_text(example.text, encoding="utf-8")
            return
        written = set(_WRITTEN.findall(example.text))
        stand_ins.provide(name for name in _WORD.findall(example.text) if name not in written)
        ways = {"sh": self._shell, "python": self._python, "sql": _sql, "toml": _toml, "rules": _rules}
        assert example.language in ways, (
            "Fence it as sh, python, sql, toml or rules, or as text if it is output."
        )
        ways[example.language](example)
        assert all(Path(name).exists() for name in written)

    def _python(self, example):
        invalidate_caches()
        exec(compile(example.text, example.place, "exec"), self.names)

    def _shell(self, example):
        program, *words = example.words
        assert program in ("evopolicy", "curl"), f"Teach the reader {program}, or say in examples.py why not."
        if program == "curl":
            self._curl(words)
            return
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        if "--expert" in words:  # one that cannot answer is left out without an error
            experts = evopolicy.load(words[words.index("--out") + 1]).summary["experts"]
            assert [each["failure"] for each in experts if each.get("failure")] == []
        # What the pages ask the reader to do next.
        if words[0] == "init":
            stand_ins.write_problem("problem.toml")
        if "--explore" in words:
            out = words[words.index("--out") + 1]
            stand_ins.with_outcomes(pl.read_csv(out)).write_csv(out)

    def _serve(self, served, _):
        self.server = TestClient(served, base_url="http://localhost")
        assert self.server.get("/").status_code == 200

    def _curl(self, words):
        address = next(word for word in words if word.startswith("localhost:"))
        answer = self.server.post(
            urlsplit(f"//{address}").path, json=json.loads(words[words.index("-d") + 1])
        )
        assert answer.status_code == 200, answer.text

    def leave(self):
        """Forgets the modules that the page wrote, since another page may use their names."""
        for path in Path.cwd().glob("*.py"):
            sys.modules.pop(path.stem, None)


def _within(budget, function, *arguments, **options):
    return function(*arguments, **options | budget)


def _fit(fit, table, **options):
    """Only the cheapest predictor and short rules, unless the example asks for others."""
    given = {name: value for name, value in options.items() if value is not None}
    return fit(table, **stand_ins.CHEAP | given)


def _evolve(evolve, task, out=None, **options):
    """Compiled tasks are solved in a moment, so only Gymnasium's are cut short."""
    budget = {"population": 4, "generations": 1, "steps": 20, "confirmations": 2, "threads": 1}
    return evolve(task, out, **options | (budget if str(task).startswith("gym:") else {}))


def _sql(example):
    duckdb.sql(example.text)


def _fit_quickly(table, **problem):
    return evopolicy.fit(table, conditions=0, population=8, **problem)


def _toml(example):
    """Settings of problem.toml. A part of one gets the roles that its columns call for."""
    settings = tomllib.loads(example.text)
    Path("example.toml").write_text(example.text, encoding="utf-8")
    columns = settings.get("columns", {})
    actions = [name for name, own in columns.items() if {"order", "range"} & set(own)]
    actions += [name for mixture in settings.get("mixtures", ()) for name in mixture["columns"]]
    roles = {"context": ["budget", *(set(columns) - set(actions))], "action": actions or "segment"}
    roles = {} if "context" in settings else roles | {"maximize": "sales"}
    _fit_quickly(stand_ins.decisions(), spec="example.toml", **roles)


def _rules(example):
    """Prescribes with them, in a run on the columns that they name."""
    table, text = stand_ins.decisions(), re.sub(r"#.*|'.*?'", "", example.text)
    named = [name for name in table.columns if re.search(rf"\b{name}\b", text)]
    actions = [name for name in named if re.search(rf"(THEN|ALWAYS|,) {name} =", text)]
    run = _fit_quickly(
        table, context=[n for n in named if n not in actions], action=actions, maximize="sales"
    )
    Path("example.rules").write_text(example.text, encoding="utf-8")
    assert run.prescribe(table, policy="example.rules")[f"prescribed_{actions[0]}"].n_unique() > 1
