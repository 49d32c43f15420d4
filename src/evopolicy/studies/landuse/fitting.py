"""`landuse fit`: from the ELUC table to predictors and a front of prescriptors."""

from os import PathLike
from time import perf_counter

import numpy as np
from threadpoolctl import threadpool_limits

from evopolicy.errors import InputError, check_range, unknown
from evopolicy.progress import step
from evopolicy.runs.driver import resumable
from evopolicy.runs.folder import FORMAT
from evopolicy.runs.record import Array
from evopolicy.studies.landuse.cells import CONTEXTS, GLOBAL, LAT, LON, TIME, read_cells
from evopolicy.studies.landuse.run import CAVEAT, LandRun, LandStudy
from evopolicy.studies.searching import Effort
from evopolicy.tables.encoding import decodes
from evopolicy.tables.files import Table
from evopolicy.threads import use_threads

PREDICTORS = ("neural", "linear")
_POPULATION, _GENERATIONS = 128, 100
_RECENT_YEARS = 20
_MAPPED_CELLS = 12_000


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
    from evopolicy.studies.landuse.evolution import compare, evolve_prescriptors
    from evopolicy.studies.landuse.training import FEWEST_ROWS, train_predictors

    if predictor not in PREDICTORS:
        raise unknown("predictor", predictor, PREDICTORS)
    check_range("--sample", sample, FEWEST_ROWS, 50_000_000)
    generations = _GENERATIONS if generations is None and seconds is None else generations
    effort = Effort(_POPULATION if population is None else population, generations, seconds, seed)
    started, rng = perf_counter(), np.random.default_rng(seed)

    with use_threads(threads), threadpool_limits(1, "blas"):
        with step("Reading the table"):
            cells = read_cells(data, test_from, sample, np.random.default_rng(0))
        rows = {"training": cells.training[GLOBAL].rows, "test": cells.test[GLOBAL].rows}
        if rows["training"] < FEWEST_ROWS or not rows["test"]:
            raise InputError(
                f"There are {rows['training']:,} complete rows before {test_from} and {rows['test']:,} from then on. "
                f"It takes {FEWEST_ROWS} and 1. Add rows, change --test-from, or try `evopolicy landuse simulate`."
            )
        with step("Training the predictors"):
            predictors = train_predictors(cells, rng)
        model = predictors.bookkeepers[predictor]
        training, test = (part[GLOBAL].table()[CONTEXTS] for part in (cells.training, cells.test))
        # Policies are for the land as it is now, not as it was in 1851.
        recent = training[:, training[TIME] > training[TIME].max() - _RECENT_YEARS]
        front, ending = evolve_prescriptors(model, recent, crop_change, effort)
        with step("Comparing on the test years"):
            findings = compare(model, test, crop_change, front)

    summary = {
        "format": FORMAT,
        "kind": LandRun.kind,
        "verdict": None,
        "simulated": cells.simulated,
        "caveat": "The data are simulated. " * cells.simulated + CAVEAT,
        "warnings": [f"{cells.incomplete:,} rows with an empty cell were left out."] * bool(cells.incomplete),
        "rows": rows | {"incomplete": cells.incomplete, "sampled": training.shape[1]},
        "test_from": test_from,
        "predictor": predictor,
        "seed": seed,
        "errors": predictors.errors,
        "conversions": predictors.conversions,
        **findings,
        **ending,
        "seconds": perf_counter() - started,
    }
    return LandRun(summary, LandStudy(model=model, front=front, cells=_distinct_cells(test)))


def _distinct_cells(contexts: Array) -> Array:
    firsts = np.sort(np.unique(contexts[[LAT, LON]], axis=1, return_index=True)[1])
    return np.ascontiguousarray(contexts[:, firsts[:_MAPPED_CELLS]])
