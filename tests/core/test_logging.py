import logging
import sys

import pytest

from evopolicy.progress import say, warn


@pytest.fixture
def logger():
    logger = logging.getLogger("evopolicy")
    level = logger.level
    logger.setLevel(logging.NOTSET)
    yield logger
    logger.setLevel(level)
    logger.handlers.clear()


def speak():
    say("5% done")
    warn("Take care.")


@pytest.mark.parametrize(
    ("level", "printed"),
    [("NOTSET", "5% done\nWarning: Take care.\n"), ("WARNING", "Warning: Take care.\n"), ("ERROR", "")],
)
def test_the_level_decides_what_is_printed(logger, capsys, level, printed):
    logger.setLevel(level)
    speak()
    assert capsys.readouterr().err == printed


def test_handlers_get_records_and_nothing_is_printed_twice(logger, capsys, caplog):
    logger.setLevel("INFO")
    logger.addHandler(logging.StreamHandler(sys.stderr))
    speak()
    assert caplog.record_tuples == [
        ("evopolicy", logging.INFO, "5% done"),
        ("evopolicy", logging.WARNING, "Take care."),
    ]
    assert capsys.readouterr().err == "5% done\nTake care.\n"
