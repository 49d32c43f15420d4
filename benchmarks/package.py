"""Installs the package outside the checkout, and runs it where it cannot write to site-packages.

    python -m benchmarks.package [PYTHON...]

For each interpreter it installs the wheel and the git URL of the last commit, with the newest dependencies
that pyproject.toml allows. Needs uv. Root ignores permissions, so under root the jobs run as `nobody`, who
must be able to read the interpreter.
"""

import json
import os
import pwd
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

_PROBE = """
import pathlib, sys, evopolicy
home = pathlib.Path(evopolicy.__file__).parent
assert home.is_relative_to(sys.prefix), f"evopolicy came from {home}"
for folder in (home, home.parent):
    try:
        (folder / "probe").touch()
    except PermissionError:
        continue
    sys.exit(f"{folder} can be written to")
print(sys.version.split()[0])
"""
SPAWNED = """
import multiprocessing, os, pathlib
import loky.backend.context
import evopolicy

if __name__ == "__mp_main__":  # only a spawned process imports the script under this name
    pathlib.Path(f"worker-{os.getpid()}").touch()
if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    loky.backend.context.set_start_method("spawn")
    evopolicy.evolve("gym:CartPole-v1", threads=2, out="pole")
"""


def missing_from(wheel: Path) -> set[str]:
    """The files under src/ that the wheel lacks: modules, py.typed and the pages' assets."""
    source = ROOT / "src"
    files = (path for path in (source / "evopolicy").rglob("*") if path.is_file())
    wanted = {path.relative_to(source).as_posix() for path in files if "__pycache__" not in path.parts}
    with zipfile.ZipFile(wheel) as archive:
        return wanted - set(archive.namelist())


def install(python: str, requirement: str, environment: Path) -> None:
    subprocess.run(["uv", "venv", "-q", "--python", python, environment], check=True)
    # Copies, since making a hard link read-only would do the same to uv's cache.
    options = ["-q", "--link-mode", "copy", "--python", environment]
    subprocess.run(["uv", "pip", "install", *options, requirement], check=True)
    subprocess.run(["chmod", "-R", "a+rX,a-w", environment], check=True)


def as_user(home: Path, *command: str | Path) -> str:
    """Runs in an empty home, so with no compile cache and no PYTHONPATH. Gives the standard output."""
    nobody = pwd.getpwnam("nobody")
    who = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
    variables = {"HOME": str(home), "PATH": os.defpath, "OMP_WAIT_POLICY": "passive"}
    done = subprocess.run(command, cwd=home, env=variables, capture_output=True, text=True, **who)
    if done.returncode:
        sys.exit(f"{command} ended with status {done.returncode}:\n{done.stderr}")
    # The newest dependencies may deprecate what the pinned ones allow.
    for warning in {line for line in done.stderr.splitlines() if "Warning:" in line}:
        print(warning, file=sys.stderr)
    return done.stdout


def try_out(python: str, requirement: str, label: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        environment, home = Path(scratch, "environment"), Path(scratch, "home")
        home.mkdir()
        home.chmod(0o777)
        Path(scratch).chmod(0o755)
        install(python, requirement, environment)
        version = as_user(home, environment / "bin/python", "-c", _PROBE).strip()
        as_user(home, environment / "bin/evopolicy", "demo", "--out", "demo")
        (home / "spawned.py").write_text(SPAWNED)
        as_user(home, environment / "bin/python", "spawned.py")
        demo, pole = (json.loads((home / run / "summary.json").read_text()) for run in ("demo", "pole"))
        workers = len(list(home.glob("worker-*")))
    if workers != 2 or not pole["solved"]:
        sys.exit(f"{label} on {version}: {workers} spawned workers, and solved is {pole['solved']}.")
    gain = demo["true_gain"]["revenue"]
    return (
        f"| {version} | {label} | `{demo['verdict']}`, true gain {gain:.2f} | solved on {workers} workers |"
    )


def main(pythons: list[str]) -> None:
    with tempfile.TemporaryDirectory() as built:
        subprocess.run(["uv", "build", "-q", "--wheel", "--out-dir", built, ROOT], check=True)
        (wheel,) = Path(built).glob("*.whl")
        if missing := missing_from(wheel):
            sys.exit(f"The wheel lacks {sorted(missing)}.")
        print(f"The wheel has {wheel.stat().st_size / 1e6:.2f} MB and every file of the source.\n")
        commit = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
        print("| Python | Installed from | `demo` | CartPole-v1 under `spawn` |\n|---|---|---|---|")
        for python in pythons:
            for label, requirement in (("wheel", str(wheel)), ("git URL", f"git+{ROOT.as_uri()}@{commit}")):
                print(try_out(python, requirement, label), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or [sys.executable])
