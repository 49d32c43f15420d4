"""Workers on a Dask cluster.

Each thread of a Dask worker hands its jobs to a process of ours. Dask cannot stop a task that hangs, and
one that crashed would take the worker, with other people's tasks, down with it.
"""

import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

from distributed import Client, KilledWorker, WorkerPlugin, get_worker

from evopolicy.errors import InputError
from evopolicy.progress import say
from evopolicy.workers.child import Failure, Job, Work
from evopolicy.workers.processes import Processes

_SECONDS_TO_CONNECT = 10


class _Keeper(WorkerPlugin):  # type: ignore[misc]
    """Dask gives it to every worker, also to those that join later."""

    def __init__(self, work: Work) -> None:
        self.work = work

    def setup(self, worker: Any) -> None:
        multiprocessing.current_process().daemon = False  # a daemon may not start processes
        self.processes = Processes(self.work, worker.state.nthreads)

    def teardown(self, worker: Any) -> None:
        self.processes.close()


class Cluster:
    shares = 16  # machines differ in speed and come and go, so jobs are small

    def __init__(self, work: Work, cluster: Any) -> None:
        self._name, self._borrowed = f"evopolicy-{uuid4().hex}", isinstance(cluster, Client)
        try:
            self._client = (
                cluster
                if self._borrowed
                else Client(cluster, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
            )
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"Cannot reach a Dask scheduler at {cluster!r} ({error}). Give the address that "
                "`dask scheduler` prints, such as tcp://HOST:8786."
            ) from error
        try:
            with self._explained():
                self._client.register_plugin(_Keeper(work), name=self._name)
                if not self._client.nthreads():
                    say("Waiting for a worker to join the cluster.")
                    self._client.wait_for_workers(1)
        except BaseException:
            self.close()
            raise

    @property
    def count(self) -> int:
        with self._explained():
            return max(1, sum(self._client.nthreads().values()))

    def map(self, jobs: Sequence[Job | None]) -> list[Any]:
        with self._explained():
            futures = self._client.map(_Sealed.run, [_Sealed(self._name, job) for job in jobs], pure=False)
            try:
                return self._client.gather(futures)
            except KilledWorker:
                return [_result_or_failure(future) for future in futures]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (OSError, CancelledError) as error:
            raise InputError(f"The connection to the Dask scheduler was lost ({error}).") from error
        except Exception as error:
            raise InputError(
                f"The cluster failed with {type(error).__name__}: {error}. The scheduler and the workers "
                "need the same Python and evopolicy, with its `cluster` extra, as this machine."
            ) from error

    def close(self) -> None:
        if self._client.status == "running":
            with suppress(Exception):  # the first failure is the one to report
                self._client.unregister_worker_plugin(self._name)
        if not self._borrowed:
            self._client.close()


class _Sealed:
    """A job in a wrapper that Dask does not look into."""

    def __init__(self, keeper: str, job: Job | None) -> None:
        self.keeper, self.job = keeper, job

    def run(self) -> object:
        return get_worker().plugins[self.keeper].processes.run(self.job)


def _result_or_failure(future: Any) -> object:
    try:
        return future.result()
    except KilledWorker:
        return Failure("was running on several Dask workers when they died, perhaps for want of memory")
