import socket

import pytest
from builders import DOSING, dosing
from clusters import dask_cluster
from results import result_of

import evopolicy
from evopolicy import InputError

MINE = """
import os, pathlib, signal

def slope(policy):
    # Where the test leaves its mark, the first evaluation to see it kills the Dask worker that it runs under.
    for mark in pathlib.Path(__file__).parent.glob("kill-*"):
        victim = int(mark.name[5:])
        if victim == os.getppid():
            mark.unlink()
            os.kill(victim, signal.SIGKILL)
    return -abs(float(policy.act([1.0])[0]) - 3)

def health(rows):
    return -((rows["dose"] - 10 - 2 * rows["severity"]) ** 2)

def stuck(policy):
    while True:
        pass
"""
FUNCTION = {"inputs": 1, "outputs": 1, "generations": 4}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask"), workers=2) as running:
        yield running


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """In a folder that is not the workers' own."""
    (tmp_path / "mine.py").write_text(MINE)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("task", ["gym:CartPole-v1", "dpnv"])
def test_a_task_gives_the_result_of_one_machine(cluster, tmp_path, command, task):
    words = ["evolve", task, "--generations", 4, "--confirmations", 10, "--out"]
    assert command(*words, tmp_path / "here", "--threads", 1)[0] == 0
    assert command(*words, tmp_path / "there", "--cluster", cluster[0])[0] == 0
    assert result_of(tmp_path / "there") == result_of(tmp_path / "here")


def test_a_predictor_gives_the_result_of_one_machine(cluster, mine):
    options = DOSING | {"predictor": "mine.py:health", "generations": 2, "population": 8, "conditions": 0}
    evopolicy.fit(dosing(300), out="here", **options)
    run = evopolicy.fit(dosing(300), out="there", cluster=cluster[0], **options)
    assert result_of("there") == result_of("here")
    assert len(run.prescribe(dosing(5), outcomes=True)) == 5  # without the cluster


def test_a_hung_evaluation_is_stopped_and_its_place_is_named(cluster, mine):
    with pytest.raises(InputError, match=r"longer than --timeout 0.2 in stuck, at mine.py, line 1[78]"):
        evopolicy.evolve("mine.py:stuck", cluster=cluster[0], timeout=0.2, population=4, **FUNCTION)


def test_a_killed_worker_loses_nothing(cluster, mine, tmp_path):
    address, _, workers = cluster
    evopolicy.evolve("mine.py:slope", "here", **FUNCTION)
    (tmp_path / f"kill-{workers[0].pid}").touch()
    evopolicy.evolve("mine.py:slope", "there", cluster=address, **FUNCTION)
    assert workers[0].poll() == -9
    assert result_of("there") == result_of("here")


def test_an_address_without_a_scheduler_is_reported(monkeypatch):
    monkeypatch.setattr("evopolicy.workers.cluster._SECONDS_TO_CONNECT", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Cannot reach a Dask scheduler"):
            evopolicy.evolve("xor", cluster=f"127.0.0.1:{silent.getsockname()[1]}")
