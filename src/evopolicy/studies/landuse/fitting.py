"""`landuse fit`: train predictors, evolve prescriptors, and compare them with the heuristics and the optimum."""

from os import PathLike
from time import perf_counter
from typing import Any

import numpy as np

from evopolicy.errors import InputError, check_range, unknown
from evopolicy.genomes.dense import layers
from evopolicy.progress import step
from evopolicy.runs.driver import resumable
from evopolicy.runs.record import Array
from evopolicy.search.fronts import front_of, hypervolume
from evopolicy.search.nsga2 import Nsga2
from evopolicy.search.parts import Population
from evopolicy.studies.landuse.cells import CONTEXTS, GLOBAL, LAT, LON, TIME, read_cells
from evopolicy.studies.landuse.emissions import Bookkeeper
from evopolicy.studies.landuse.moves import SPACE, Landscape
from evopolicy.studies.landuse.run import CAVEAT, LandRun, LandStudy
from evopolicy.studies.searching import GENERATIONS, Effort, Front, evolve
from evopolicy.tables.encoding import decodes
from evopolicy.tables.files import Table
from evopolicy.threads import map_threads, reproducible_threads

PREDICTORS = ("neural", "linear")
_POPULATION = 128
_RECENT_YEARS = 20
_MAPPED_CELLS = 12_000
_TRAINING_ROWS, _SEARCH_ROWS, _TEST_ROWS = 16_384, 8192, 20_000
_BUDGETS = 101
# By the number of objectives:
_TEACHERS, _OPTIMA, _MOST_POLICIES = {2: 48, 3: 96}, {2: 600, 3: 3000}, {2: 200, 3: 400}


@resumable("landuse fit", files=("data",))
@decodes
def fit(
    data: Table,
    *,
    out: str | PathLike[str] | None = None,
    test_from: int = 2012,
    crop_change: bool = False,
    predictor: str = "neural",
    sample: int = 1_000_000,
    population: int | None = None,
    generations: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    encoding: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> LandRun:
    """Train on the years before `test_from`, evolve under the global `predictor`, and compare on the later years.

    `data` is a frame, a file or a folder of files. Bad input raises InputError.
    """
    from evopolicy.studies.landuse.fitting import compare, evolve_prescriptors
    from evopolicy.studies.landuse.training import FEWEST_ROWS, train_predictors

    if predictor not in PREDICTORS:
        raise unknown("predictor", predictor, PREDICTORS)
    check_range("--sample", sample, FEWEST_ROWS, 50_000_000)
    generations = GENERATIONS if generations is None and seconds is None else generations
    effort = Effort(_POPULATION if population is None else population, generations, seconds, seed)
    started, rng = perf_counter(), np.random.default_rng(seed)

    with reproducible_threads(threads):
        with step("Reading the table"):
            cells = read_cells(data, test_from, sample, np.random.default_rng(0))
        rows = {"training": cells.training[GLOBAL].rows, "test": cells.test[GLOBAL].rows}
        if rows["training"] < FEWEST_ROWS or not rows["test"]:
            raise InputError(
                f"There are {rows['training']:,} complete rows before {test_from} and {rows['test']:,} from then on. "
                f"It takes {FEWEST_ROWS} and 1. Add rows, change --test-from, or try `evopolicy landuse simulate`."
            )
        with step("Training the predictors"):
            model, comparison = train_predictors(cells, predictor, rng)
        training, test = (part[GLOBAL].table()[CONTEXTS] for part in (cells.training, cells.test))
        # Policies are for the land as it is now, not as it was in 1851.
        recent = training[:, training[TIME] > training[TIME].max() - _RECENT_YEARS]
        front = evolve_prescriptors(model, recent, crop_change, effort)
        with step("Comparing on the test years"):
            findings = compare(model, test, crop_change, front.population)

    findings |= {
        "simulated": cells.simulated,
        "caveat": "The data are simulated. " * cells.simulated + CAVEAT,
        "warnings": [f"{cells.incomplete:,} rows with an empty cell were left out."] * bool(cells.incomplete),
        "rows": rows | {"incomplete": cells.incomplete, "sampled": training.shape[1]},
        "test_from": test_from,
        "predictor": predictor,
        "seed": seed,
        **comparison,
        **front.ending,
        "seconds": perf_counter() - started,
    }
    study = LandStudy(model=model, front=front.population, cells=_distinct_cells(test))
    return LandRun.finished(study, findings)


def _distinct_cells(contexts: Array) -> Array:
    firsts = np.sort(np.unique(contexts[[LAT, LON]], axis=1, return_index=True)[1])
    return np.ascontiguousarray(contexts[:, firsts[:_MAPPED_CELLS]])


def evolve_prescriptors(model: Bookkeeper, contexts: Array, crop_change: bool, effort: Effort) -> Front:
    """NSGA-II, starting from networks that imitate each cell's optimum at a range of prices."""
    from evopolicy.experts.distillation import distil

    rng = np.random.default_rng(effort.seed)
    with step("Seeding the first population"):
        land = Landscape(model, contexts[:, :_TRAINING_ROWS], crop_change)
        genome, objectives = land.genome, len(land.objectives)
        teachers = np.array([land.best_actions(*prices) for prices in land.prices(_TEACHERS[objectives])])
        movable = (land.shares.sum(axis=0) / land.land).astype(float) + 1e-6
        imitators = distil(genome, SPACE, land.features, teachers, rng, counts=movable)
        # Far enough below -1 that no mutation is needed to keep it from moving land.
        idle = genome.constant(np.full((1, SPACE.outputs), -2.0), layers(imitators)[0][0])
    judge = Landscape(model, contexts[:, -_SEARCH_ROWS:], crop_change)
    strategy, founders = Nsga2(genome, effort.population, patience=None), genome.join([idle, imitators])
    return evolve("Evolving", strategy, judge, founders, effort, _MOST_POLICIES[objectives])


def compare(model: Bookkeeper, contexts: Array, crop_change: bool, front: Population) -> dict[str, Any]:
    """The summary's policies and methods.

    As published, a hypervolume is a share of the box between no change and turning all movable land to forest.
    """
    land, budgets = Landscape(model, contexts[:, :_TEST_ROWS], crop_change), np.linspace(0, 1, _BUDGETS)
    prices = land.prices(_OPTIMA[len(land.objectives)])
    points = {
        "evolved": land.score(front).objectives,
        "Even": np.array([land.means(land.even(budget)) for budget in budgets]),
        "Perfect": np.array([land.means(land.perfect(budget, model.coefficients)) for budget in budgets]),
        "per-cell optimum": np.array(map_threads(lambda pair: land.means(land.optimum(*pair)), prices)),
    }
    idle, whole = points["Perfect"][[0, -1]]
    reference = np.append(idle[0], whole[1:])
    box = np.abs(whole - idle).prod() or 1.0
    volumes = {name: hypervolume(found, reference) / box for name, found in points.items()}
    return {
        "objectives": list(land.objectives),
        "policies": [
            {"id": f"p{index:03}", "predicted": dict(zip(land.objectives, point, strict=True))}
            for index, point in enumerate(points["evolved"].tolist())
        ],
        "methods": {
            name: {
                "hypervolume": volumes[name],
                "share": volumes[name] / (volumes["per-cell optimum"] or 1.0),
                "points": found[front_of(found, np.zeros(len(found)))].round(5).tolist(),
            }
            for name, found in points.items()
        },
    }
