"""Where costly evaluations run, and how long one may take."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from evopolicy.errors import InputError, check_range
from evopolicy.runs.user_code import CodeReference, sources_of
from evopolicy.workers.child import Failure, Job, Work

CLUSTER_TIMEOUT = 600.0


class Workers(Protocol):
    shares: int  # how many jobs each should get of one batch

    @property
    def count(self) -> int: ...

    def map(self, jobs: Sequence[Job | None]) -> list[Any]:
        """Each job's result or Failure, in order. An exception in a job is raised here."""

    def close(self) -> None: ...


def pieces(total: int, workers: Workers) -> list[slice]:
    """`total` evaluations, cut up for these workers."""
    edges = np.linspace(0, total, min(total, workers.shares * workers.count) + 1).astype(int).tolist()
    return [slice(first, end) for first, end in pairwise(edges)]


@dataclass(frozen=True)
class Placement:
    cluster: Any = None  # a scheduler's address, or a Dask cluster or client
    timeout: float | None = None  # seconds for one evaluation

    def __post_init__(self) -> None:
        check_range("--timeout", self.timeout, 0.01, 10**6)
        if self.cluster is not None and find_spec("distributed") is None:
            raise InputError("--cluster needs Dask. Install it with: pip install distributed")

    @property
    def isolated(self) -> bool:
        """Whether evaluations must leave this process, as only another one can be stopped."""
        return self.cluster is not None or self.timeout is not None

    def open(
        self, name: str, opener: Callable[[], Callable[..., Any]], code: CodeReference | None, processes: int
    ) -> Workers:
        """Workers that are ready to do jobs with the function that `opener` returns. Close them after use."""
        import cloudpickle

        try:
            pickled = cloudpickle.dumps(opener)
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"{name} cannot be sent to worker processes ({error}). Give it as file.py:NAME or as a "
                "function that makes it, or use --threads 1 on this machine."
            ) from error
        timeout = self.timeout or (None if self.cluster is None else CLUSTER_TIMEOUT)
        work = Work(name, pickled, sources_of(code), timeout, version("evopolicy"))
        workers: Workers
        if self.cluster is None:
            from evopolicy.workers.processes import Processes

            workers = Processes(work, processes)
        else:
            from evopolicy.workers.cluster import Cluster

            workers = Cluster(work, self.cluster)
        try:
            for result in workers.map([None] * workers.count):
                if isinstance(result, Failure):
                    raise InputError(f"Opening {name} on a worker {result.cause}.")
        except BaseException:
            workers.close()
            raise
        return workers


HERE = Placement()
