import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, suppress

import numpy as np
import psutil
import pytest
from builders import DOSING, dosing

import evopolicy
from evopolicy import InputError
from evopolicy.genomes.graph.genome import GraphGenome
from evopolicy.judges.episodes import calibrate
from evopolicy.judges.rollout_workers import open_worker
from evopolicy.tasks.catalog import open_task
from evopolicy.workers.child import Failure, Job
from evopolicy.workers.placement import Placement


def test_each_way_to_fail_is_told_apart_and_the_worker_is_replaced():
    def opener():
        import ctypes
        import os

        def act(how):
            if how == "crash":
                ctypes.string_at(0)
            if how == "hang":
                time.sleep(60)
            if how == "exit":
                os._exit(7)
            if how == "kill":
                os.kill(os.getpid(), 9)
            return how

        return act

    with closing(Placement(timeout=0.5).open("it", opener, None, 2)) as workers:
        *failures, last = workers.map([Job((how,)) for how in ("crash", "hang", "exit", "kill", "well")])
    assert last == "well"
    assert all(isinstance(failure, Failure) for failure in failures)
    causes = (
        "crashed (Segmentation fault) in act",
        "took longer than --timeout 0.5 in act",
        "EXIT(7)",
        "was killed",
    )
    assert [cause in failure.cause for cause, failure in zip(causes, failures, strict=True)] == [True] * 4


def test_a_policy_that_crashes_the_simulator_spoils_no_other():
    def answer(policy):
        return float(policy.act([1.0])[0])

    genome, seeds = GraphGenome(inputs=1, outputs=1, networks=1), np.zeros(1)
    population, safe = genome.create(12, np.random.default_rng(0)), open_task(answer, inputs=1, outputs=1)
    coding = calibrate(safe, 0)[0]
    truth = open_worker(safe, genome, coding, 1).play(population, seeds, 1).returns
    worst = truth.max()

    def fragile(policy):
        import os

        return os._exit(1) if answer(policy) == worst else answer(policy)

    task, failures = open_task(fragile, inputs=1, outputs=1), Counter()
    with closing(open_worker(task, genome, coding, 2, failures=failures)) as worker:
        played = worker.play(population, seeds, 1)
    np.testing.assert_array_equal(played.returns, np.where(truth == worst, np.nan, truth))
    assert (failures, len(played.activity)) == (
        {"ended its process with EXIT(1)": 1},
        len(population["links"]),
    )


def test_a_worker_needs_no_copy_of_the_file(tmp_path):
    (file := tmp_path / "mine.py").write_text("def seven(policy):\n    return 7\n")
    task, genome = (
        open_task(f"{file}:seven", inputs=1, outputs=1),
        GraphGenome(inputs=1, outputs=1, networks=1),
    )
    file.unlink()
    with closing(open_worker(task, genome, calibrate(task, 0)[0], 1, Placement(timeout=30))) as worker:
        assert worker.play(genome.create(2, np.random.default_rng(0)), np.zeros(1), 1).means.tolist() == [
            [7],
            [7],
        ]


def test_a_file_can_import_the_modules_beside_it(tmp_path):
    (tmp_path / "physics_of_mine.py").write_text("GRAVITY = 9.8\n")
    (tmp_path / "mine.py").write_text("from physics_of_mine import GRAVITY\nfall = lambda policy: GRAVITY\n")
    run = evopolicy.evolve(f"{tmp_path}/mine.py:fall", inputs=1, outputs=1, generations=1)
    assert run.summary["fitness"] == pytest.approx(9.8)


def test_a_predictor_that_hangs_is_reported():
    def stuck(rows):
        time.sleep(60)

    with pytest.raises(InputError, match=r"predictor took longer than --timeout 0.1 in stuck"):
        evopolicy.fit(dosing(200), predictor=stuck, timeout=0.1, threads=1, **DOSING)


def test_one_slow_episode_times_out_among_quick_ones_and_leaves_no_process(tmp_path):
    def simulator(policy):
        if not (tmp_path / "pid").exists():
            program = subprocess.Popen(["sleep", "60"])
            (tmp_path / "pid").write_text(str(program.pid))
            time.sleep(1.5)
            (tmp_path / "survived").touch()
        return 1.0

    task, genome = open_task(simulator, inputs=1, outputs=1), GraphGenome(inputs=1, outputs=1, networks=1)
    with closing(open_worker(task, genome, calibrate(task, 0)[0], 1, Placement(timeout=0.5))) as worker:
        played = worker.play(genome.create(3, np.random.default_rng(0)), np.zeros(20), 1)
    assert (played.returns == 1).all() and not (tmp_path / "survived").exists()
    with suppress(psutil.NoSuchProcess):
        program = psutil.Process(int((tmp_path / "pid").read_text()))
        for _ in range(100):
            time.sleep(0.05 * (program.status() != psutil.STATUS_ZOMBIE))
        assert program.status() == psutil.STATUS_ZOMBIE


def test_code_that_exits_is_a_failure():
    with pytest.raises(InputError, match="SystemExit"):
        evopolicy.evolve(lambda policy: sys.exit(0), inputs=1, outputs=1)
    with pytest.raises(InputError, match="SystemExit"):
        evopolicy.fit(dosing(200), predictor=lambda rows: sys.exit(0), **DOSING)
