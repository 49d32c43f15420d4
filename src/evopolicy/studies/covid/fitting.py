"""`covid fit`: from the Oxford table to a predictor and a front of prescriptors."""

from collections.abc import Sequence
from datetime import date
from os import PathLike
from time import perf_counter

import numpy as np
from threadpoolctl import threadpool_limits

from evopolicy.errors import InputError, check_range, unknown
from evopolicy.progress import step
from evopolicy.runs.driver import resumable
from evopolicy.runs.folder import FORMAT
from evopolicy.runs.record import Array
from evopolicy.studies.columns import label_of
from evopolicy.studies.covid.contest import positions_of, read_costs, read_prescriptions
from evopolicy.studies.covid.course import Epidemics
from evopolicy.studies.covid.evolution import evolve_prescriptors
from evopolicy.studies.covid.history import History, Outcome, as_date, last_days, name_of
from evopolicy.studies.covid.interventions import HORIZON, NAMES, random_costs
from evopolicy.studies.covid.lstm import worst_hit
from evopolicy.studies.covid.models import PRESETS, check_training, fit_model
from evopolicy.studies.covid.oxford import as_tables, read_history
from evopolicy.studies.covid.run import CAVEAT, CovidRun, CovidStudy
from evopolicy.studies.searching import Effort
from evopolicy.tables.encoding import decodes
from evopolicy.tables.files import Table
from evopolicy.threads import use_threads

PLACES = 128
MOST_EXPERTS = 300
_POPULATIONS, _GENERATIONS = {"default": 128, "paper": 200}, 100
_NO_EFFECT = 1.05  # no measures against all


@resumable("covid fit", files=("data", "populations", "costs", "expert"))
@decodes
def fit(
    data: Table,
    *,
    populations: Table | Sequence[Table],
    until: str | date | None = None,
    out: str | PathLike[str] | None = None,
    window: int | None = None,
    outcome: str = "cases",
    preset: str = "default",
    costs: Table | None = None,
    expert: Table | Sequence[Table] | None = None,
    population: int | None = None,
    generations: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    encoding: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> CovidRun:
    """Train on the days up to and including `until`, and evolve prescriptors for the 90 days after it.

    `costs` and each `expert` are in the contest's formats. Bad input raises InputError.
    """
    kind, last = check_training(outcome, window), None if until is None else as_date("--until", until)
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    check_range("--seconds", seconds, 0.002, 10**9)
    generations = _GENERATIONS if generations is None and seconds is None else generations
    # There are two searches: with the experts, and without them for comparison.
    size = _POPULATIONS[preset] if population is None else population
    effort = Effort(size, generations, seconds and seconds / 2, seed)
    started = perf_counter()

    with use_threads(threads), threadpool_limits(1, "blas"):
        with step("Reading the table"):
            history = read_history(data, populations)
        if last and not 0 <= history.day_of(last) < history.days:
            raise InputError(
                f"--until is {last}, but the data run from {history.first} to {history.date_of(history.days - 1)}. "
                "Choose a day between them."
            )
        known = history.before(history.day_of(last) + 1 if last else history.days)
        prices = (
            random_costs(len(known.places), np.random.default_rng(0))
            if costs is None
            else read_costs(costs, known.places, np.ones((len(NAMES), len(known.places))))
        )
        chosen = worst_hit(known) if preset == "paper" else _most_active(known, kind)
        plans = _expert_plans(as_tables(expert), known.take(chosen))
        with step("Training the predictor"):
            model = fit_model(known, preset, kind, window, np.random.default_rng(seed))
        # The real schedules of the days planned for or, where the table ends sooner, its last ones.
        real = last_days(history.levels[: known.days + HORIZON], HORIZON)[:, :, chosen]
        course = Epidemics(model, known.take(chosen), prices[:, chosen])
        front, findings = evolve_prescriptors(course, plans, real, effort, preset == "paper")

    summary = {
        "format": FORMAT,
        "kind": CovidRun.kind,
        "verdict": None,
        "caveat": CAVEAT,
        "warnings": _warnings(findings["effect"], kind),
        "outcome": kind,
        "preset": preset,
        "until": str(history.date_of(known.days - 1)),
        "window": window,
        "seed": seed,
        "places": [name_of(place) for place in course.history.places],
        "costs": "random" if costs is None else "given",
        "real_schedules_from": str(history.date_of(min(known.days, history.days - HORIZON))),
        **findings,
        "seconds": perf_counter() - started,
    }
    return CovidRun(
        summary, CovidStudy(history=history, known=known.days, model=model, costs=prices, front=front)
    )


def _most_active(history: History, outcome: Outcome) -> Array:
    return np.sort(np.argsort(-history.recent(outcome, 28).sum(axis=0), kind="stable")[:PLACES])


def _expert_plans(tables: Sequence[Table], history: History) -> dict[str, Array]:
    """Each index of each file as a schedule: from the day after `history` if it has that day, else from its first."""
    plans, start = {}, history.date_of(history.days)
    for number, table in enumerate(tables):
        for index, rows in read_prescriptions(table).items():
            if (positions_of(rows.places, history.places) < 0).all():
                raise InputError(
                    f"{rows.what} prescribes for none of the places searched, such as {name_of(history.places[0])}."
                )
            first, last = rows.span
            name = f"{label_of(table, f'table {number + 1}')} #{index}"
            plans[name] = rows.levels_after(history, HORIZON, start if first <= start <= last else first)
        if len(plans) > MOST_EXPERTS:
            raise InputError(f"The files hold more than {MOST_EXPERTS} experts. Give fewer.")
    return plans


def _warnings(effect: dict[str, float], outcome: Outcome) -> list[str]:
    if effect["none"] > _NO_EFFECT * effect["all"]:
        return []
    return [
        f"The model found next to no effect of interventions on {outcome}, so its prescriptions mean little."
    ]
