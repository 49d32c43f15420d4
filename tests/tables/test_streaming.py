"""A file that is read in parts gives what it gives when read whole."""

import polars as pl
import pytest

from evopolicy.errors import InputError
from evopolicy.tables import files, streams
from evopolicy.tables.encoding import decoding

ROWS = [f"{n};Zürich {n};{n},5" for n in range(400)]
PLAIN = "\n".join(["id;town;amount", *ROWS, ""])
FILES = {
    "titles and notes": ("Report\n\n" + PLAIN + "\nSource: our books\n").encode(),
    "a repeated header": (PLAIN + "\n" + PLAIN).encode(),
    "cells of several lines": PLAIN.replace("Zürich ", '"a\nb\nc').replace(",5", '5"').encode(),
    "a quote within a cell": PLAIN.replace("Zürich 7", '7" pipe').encode(),
    "windows": PLAIN.replace("\n", "\r\n").encode("windows-1252"),
    "utf-16": PLAIN.encode("utf-16"),
}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(files, "_SMALL_BYTES", 1000)


@pytest.mark.parametrize("case", FILES)
def test_parts_follow_the_rules_of_a_whole_file(tmp_path, case):
    (path := tmp_path / "rows.csv").write_bytes(FILES[case])
    with decoding("windows-1252"):
        batches = list(streams.read_batches(path))
        assert len(batches) > 3 and pl.concat(batches).equals(files.read_table(path))


def test_a_large_file_without_rows_is_refused_like_a_small_one(tmp_path):
    (path := tmp_path / "rows.csv").write_text("id;town\n" + ";\n" * 2000)
    with pytest.raises(InputError, match="has no rows"):
        list(streams.read_batches(path))


@pytest.mark.parametrize(
    ("line", "message"),
    [(b"1;2;3;4", "line 402 has 4 cells"), (b'1;"2', "opens in line 402"), (b"\xff", "line 402 has")],
)
def test_a_refusal_names_the_line_of_the_file(tmp_path, line, message):
    (path := tmp_path / "rows.csv").write_bytes(PLAIN.encode() + line + b"\n" + PLAIN.encode())
    with pytest.raises(InputError, match=message):
        list(streams.read_batches(path))
