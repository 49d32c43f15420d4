import subprocess
import sys
import zipfile

import evopolicy
from benchmarks.package import ROOT, SPAWNED, missing_from


def test_the_wheel_holds_the_source_the_assets_and_the_command(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    assert missing_from(wheel) == set()
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        scripts = archive.read(next(name for name in names if name.endswith("entry_points.txt"))).decode()
    assert {"evopolicy/py.typed", "evopolicy/report/assets/shell.html"} <= set(names)
    assert all(name.startswith("evopolicy") for name in names)
    assert "evopolicy = evopolicy.cli.main:main" in scripts


def test_workers_start_under_spawn(tmp_path):
    (tmp_path / "spawned.py").write_text(SPAWNED)
    subprocess.run([sys.executable, "spawned.py"], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("worker-*"))) == 2
    assert evopolicy.load(tmp_path / "pole").summary["solved"]
