"""Simulated stand-ins for the files and runs that the manual's reader is assumed to have."""

from datetime import date, timedelta
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from studies import epidemics

import evopolicy
from evopolicy.studies import landuse
from evopolicy.studies.covid.history import NAMES

CHEAP = {"predictor": "linear", "conditions": 3}
_CONTEXT = ["recency", "history", "mens", "womens", "zip_code", "newbie", "channel"]
_PROBLEM = f"""\
context = {_CONTEXT}
action = ["segment"]
maximize = ["visit"]
minimize = ["segment != 'No E-Mail' AS mails"]
randomized = true
"""


def decisions(rows=1500, seed=0):
    """One table with every column that some page names, first those of the tutorial's e-mail trial."""
    rng = np.random.default_rng(seed)
    labels = {
        "recency": range(1, 13),
        "mens": [0, 1],
        "womens": [0, 1],
        "newbie": [0, 1],
        "zip_code": ["Rural", "Surburban", "Urban"],
        "channel": ["Multichannel", "Phone", "Web"],
        "segment": ["Mens E-Mail", "Womens E-Mail", "No E-Mail"],
        "town": ["Ash", "Elm"],
        "mail": ["Mail", "No mail"],
        "region": ["islands", "north", "south"],
        "member": [False, True],
        "offer": ["visit", "voucher", "letter", "none", "call"],
        "contact": ["phone", "app"],
        "sessions": [0, 1, 2],
        "heparin": ["N", "L", "M", "H"],
        "store": [1, 2, 3],
    }
    highest = {"history": 900, "x": 1, "visits": 9, "income": 90_000, "age": 80, "unit price": 40}
    highest |= {"severity": 9, "marker": 9, "weight": 4, "dose": 40, "budget": 100}
    columns = {name: rng.choice(list(own), rows) for name, own in labels.items()}
    columns |= {name: rng.uniform(0.1, high, rows).round(2) for name, high in highest.items()}
    columns |= dict(
        zip(("search", "social", "video"), rng.dirichlet([1] * 3, rows).T * columns["budget"], strict=True)
    )
    columns["joined"] = [date(2023, 6, 1) + timedelta(int(days)) for days in rng.integers(0, 500, rows)]
    return with_outcomes(pl.DataFrame(columns))


def with_outcomes(rows):
    """What came of the rows' prescribed actions or, without any, of their own."""
    segment = rows["prescribed_segment" if "prescribed_segment" in rows else "segment"]
    chance = 0.1 + 0.6 * ((segment == "Mens E-Mail") & (rows["mens"] == 1)).to_numpy()
    visit = np.random.default_rng(len(rows)).random(len(rows)) < chance
    return rows.with_columns(visit=visit.astype(int), sales=20.0 * visit + rows["history"] / 100)


def write_problem(path):
    Path(path).write_text(_PROBLEM)


@cache
def mail_run():
    return evopolicy.fit(
        decisions(),
        context=_CONTEXT,
        action="segment",
        maximize="visit",
        randomized=True,
        minimize="segment != 'No E-Mail' AS mails",
        generations=2,
        **CHEAP,
    )


def _csv(make):
    return lambda path: make().write_csv(path)


def _contexts():
    return decisions(600, seed=1).select(*_CONTEXT, "x", "town")


@cache
def _oxford():
    with patch.object(epidemics, "DAYS", 500):  # into May 2021
        return epidemics.oxford()


def _levels():
    return _oxford().select("CountryName", "RegionName", "Date", *NAMES)


_MAKERS = {
    "past.csv": _csv(decisions),
    "hillstrom.csv": _csv(decisions),
    "customers.csv": _csv(_contexts),
    "new.csv": _csv(_contexts),
    "problem.toml": write_problem,
    "runs/mail": lambda path: mail_run().save(path),
    "runs/first": lambda path: mail_run().save(path),
    "team.csv": _csv(lambda: decisions(seed=2).select(*_CONTEXT, segment=pl.lit("Womens E-Mail"))),
    "handbook.rules": lambda path: path.write_text("ALWAYS segment = 'No E-Mail'\n"),
    "OxCGRT_latest.csv": _csv(_oxford),
    "populations.csv": _csv(epidemics.populations),
    "plan.csv": _csv(_levels),
    "levels.csv": _csv(_levels),
    "costs.csv": _csv(lambda: epidemics.equal_costs(epidemics.PLACES)),
    "their_predictions.csv": _csv(lambda: pl.read_csv("predictions.csv")),
    "their_prescriptions.csv": _csv(lambda: pl.read_csv("prescriptions.csv")),
    "cells.csv": _csv(lambda: landuse.simulate(cells=20).tail(100)),
}


def provide(names):
    """Makes those that have a stand-in and do not exist yet."""
    for name in names:
        if name in _MAKERS and not Path(name).exists():
            _MAKERS[name](Path(name))


def run_trial(policy):
    """The reader's own experiment, for `Learner`: ten steps, in which the best action is 0.5."""
    observations = np.random.default_rng(0).uniform(0, 100, (11, 3)).astype(np.float32)
    actions = [policy.act(observation) for observation in observations[:-1]]
    return observations, actions, [-abs(action[0] - 0.5) for action in actions], False
