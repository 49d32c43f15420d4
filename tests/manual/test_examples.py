import ast
import gzip
import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

import polars as pl
import pytest
from manual.examples import PAGES, ROOT, examples_of
from manual.reader import Reader
from manual.reference import commands

import evopolicy
from evopolicy.errors import InputError

RUN = {page.name: [each for each in examples_of(page) if not each.why_not_run] for page in PAGES}
NOT_RUN = [each for page in PAGES for each in examples_of(page) if each.why_not_run]
TUTORIAL = ROOT / "docs" / "tutorial.md"


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reader = Reader(monkeypatch)
    yield reader
    reader.leave()


@pytest.mark.filterwarnings("error::pydantic.warnings.UnsupportedFieldAttributeWarning")
@pytest.mark.parametrize("page", [page for page, examples in RUN.items() if examples])
def test_a_page_s_examples_run(page, reader):
    reader.follow(RUN[page])


def test_the_tutorial_runs_on_the_real_table(shared_data, reader):
    packed = (shared_data / "decisions" / "hillstrom_email.csv.gz").read_bytes()
    Path("hillstrom.csv").write_bytes(gzip.decompress(packed))
    reader.follow(RUN[TUTORIAL.name])
    # Mailing nobody loses the visits that the table's own means show, 0.1062 against 0.1467.
    nobody = min(evopolicy.load("runs/mail").summary["policies"], key=lambda each: each["predicted"]["mails"])
    assert nobody["gain"]["visit"]["low"] < 0.1062 - 0.1467 < nobody["gain"]["visit"]["high"]
    assert f"{nobody['gain']['visit']['value']:.3f}" in TUTORIAL.read_text()
    assert evopolicy.load("runs/budget").summary["baseline"] == "untargeted"
    assert pl.read_csv("prescribed.csv")["prescribed_status"].to_list() == [*["policy"] * 3, "fallback"]


@pytest.mark.parametrize(
    ("block", "fault"),
    [
        ("```sh\nevopolicy evolve xor --no-such-flag\n```", AssertionError),
        ("    evopolicy rules runs/never_made", InputError),
        ("```python\nrun.verdict\n```", NameError),
        ("```toml\n[columns.dose]\nrnage = [0, 1]\n```", InputError),
        ("```ruby\nputs 1\n```", AssertionError),
    ],
)
def test_a_wrong_example_fails_with_its_place(block, fault, reader):
    Path("page.md").write_text(f"# A page\n\n{block}\n")
    with pytest.raises(fault, match=r"page\.md:3"):
        reader.follow(examples_of(Path("page.md")))


@pytest.mark.parametrize("example", NOT_RUN, ids=lambda each: f"{each.place} {each.why_not_run}")
def test_an_example_that_cannot_run_is_checked(example):
    if example.language == "python":
        check_python(example.text)
        return
    assert example.language == "sh"
    subprocess.run(["bash", "-n"], input=example.text, text=True, check=True)
    for line in example.text.replace("\\\n", "").splitlines():
        check_command(line)


def check_python(source):
    """It compiles, and what it imports from evopolicy exists. A benchmark's peers may not be installed."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("evopolicy"):
            exec(ast.unparse(node), {})


def check_command(line):
    if found := re.match(r"python (?:-m (\S+)|(\S+\.py))", line):
        check_python((ROOT / (found[2] or find_spec(found[1]).origin)).read_text())
    if found := re.match(r"make (\w+)", line):
        assert re.search(rf"^{found[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for name, command in commands().items():
        if found := re.search(rf"\bevopolicy {name} (.*)", line):
            assert set(re.findall(r"--[\w-]+", found[1])) <= {
                flag for each in command.params for flag in each.opts
            }
