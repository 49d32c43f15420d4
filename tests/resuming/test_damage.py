import json
import os
import resource
import sys
import zipfile
from contextlib import contextmanager, suppress
from itertools import count

import pytest
from builders import dosing
from results import files_in, result_of

import evopolicy
from evopolicy import InputError
from evopolicy.compiled.kernel import kernel
from evopolicy.runs.folder import read_summary, write_run
from evopolicy.tables.files import write_table


@pytest.fixture
def run(tmp_path):
    evopolicy.evolve("snake", tmp_path / "run", target=500, generations=3)
    return tmp_path / "run"


@contextmanager
def disk_with_room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("room", [10, 2000, 500_000], ids=["request", "checkpoint", "report"])
def test_a_full_disk_leaves_the_old_run_as_it_was(run, room):
    before = files_in(run)
    with pytest.raises(InputError, match="Cannot write"), disk_with_room_for(room):
        evopolicy.evolve("snake", run, generations=2, overwrite=True)
    assert files_in(run) == before


@pytest.mark.parametrize("ending", ["csv", "csv.gz", "parquet", "xlsx"])
def test_a_full_disk_leaves_the_old_table_as_it_was(tmp_path, ending):
    (path := tmp_path / f"out.{ending}").write_text("old")
    with pytest.raises(InputError, match="Cannot write"), disk_with_room_for(1000):
        write_table(dosing(500), path)
    assert files_in(tmp_path) == {path.name: b"old"}


def test_kernels_run_where_no_cache_can_be_written(monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    assert kernel(lambda number: number + 1)(1) == 2


def test_a_long_search_survives_a_full_disk(run, tmp_path, monkeypatch):
    monkeypatch.setattr("evopolicy.runs.driver.WORTH_KEEPING", 0)
    with pytest.raises(InputError, match="evopolicy resume"), disk_with_room_for(500_000):
        evopolicy.evolve("snake", tmp_path / "full", target=500, generations=3)
    evopolicy.resume(tmp_path / "full")
    assert result_of(tmp_path / "full") == result_of(run)


def test_bad_input_leaves_no_folder_and_no_harm_to_unfinished_work(tmp_path, cut_off):
    with pytest.raises(InputError):
        evopolicy.evolve("xorr", tmp_path / "run")
    assert not any(tmp_path.iterdir())
    cut_off(2, evopolicy.evolve, "xor", tmp_path / "run")
    before = files_in(tmp_path / "run")
    with pytest.raises(InputError, match="xorr"):
        evopolicy.evolve("xorr", tmp_path / "run", overwrite=True)
    assert files_in(tmp_path / "run") == before


def test_a_kill_at_any_step_of_saving_leaves_the_old_run_or_the_new(tmp_path, monkeypatch):
    seen = set()
    for steps in count():
        folder, finished = tmp_path / str(steps), False
        write_run(folder, {"kind": "old"}, {"both.txt": b"old", "old.txt": b"old"})
        with monkeypatch.context() as patch, suppress(SystemExit):
            die_after(steps, patch)
            write_run(folder, {"kind": "new"}, {"both.txt": b"new", "new.txt": b"new"}, overwrite=True)
            finished = True
        kind = read_summary(folder)["kind"]
        texts = {path.name: path.read_text() for path in folder.glob("*.txt")}
        assert texts == {"both.txt": kind, f"{kind}.txt": kind}
        seen.add((kind, finished))
        if finished:
            break
    assert seen == {("old", False), ("new", False), ("new", True)}


def die_after(steps, patch):
    """From then on no file is moved or removed, so nothing can tidy up."""
    taken = count()

    def mortal(step):
        return lambda *arguments, **options: (
            step(*arguments, **options) if next(taken) < steps else sys.exit()
        )

    for name in ("rename", "replace", "unlink", "rmdir"):
        patch.setattr(os, name, mortal(getattr(os, name)))


def test_any_truncated_or_lost_file_is_named(run):
    for path in sorted(run.iterdir()):
        if path.name not in (".lock", "report.html", "run.json"):
            whole = path.read_bytes()
            for damage in (lambda: path.write_bytes(whole[: len(whole) // 2]), path.unlink):  # noqa: B023
                damage()
                with pytest.raises(InputError, match=path.stem):
                    evopolicy.resume(run) if path.suffix == ".zip" else evopolicy.load(run)
            path.write_bytes(whole)


def test_a_newer_checkpoint_is_refused_and_left_alone(run):
    with zipfile.ZipFile(run / "unfinished.zip", "w") as archive:
        archive.writestr("request.json", json.dumps({"format": 2, "novelty": 1}))
    before = files_in(run)
    with pytest.raises(InputError, match="Upgrade evopolicy"):
        evopolicy.resume(run)
    assert files_in(run) == before
