import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from evopolicy.cli.main import main

# Seeded, and without deadlines: a first call may compile a kernel.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `evopolicy ...` in this process, and gives its status and all that it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["evopolicy", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.fixture(scope="module")
def browser():
    # Playwright holds the thread's event loop while it is open, so it is not kept across modules.
    from browsing import chromium

    with chromium() as started:
        yield started
