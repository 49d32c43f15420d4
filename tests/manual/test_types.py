"""What a type checker learns from the public names."""

import ast
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

import evopolicy
from evopolicy.studies import covid, landuse
from evopolicy.studies.covid.run import CovidRun
from evopolicy.studies.landuse.run import LandRun

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (evopolicy, covid, landuse)
    for name in module.__all__
} | {"CovidRun": CovidRun, "LandRun": LandRun}


def functions_of(public):
    """A function itself, or the public methods and properties that a class has from this package."""
    members = {"": public}
    if inspect.isclass(public):
        members = {name: inspect.getattr_static(public, name) for name in dir(public) if name[0] != "_"}
    for member in members.values():
        for wrapper in ("fget", "func", "__func__"):
            member = getattr(member, wrapper, member)
        if inspect.isfunction(member) and member.__module__.startswith("evopolicy"):
            yield member


def returns_any(function):
    """Also as one side of a union, or for want of an annotation."""
    annotation = inspect.get_annotations(inspect.unwrap(function)).get("return", "Any")
    outermost = str(annotation) if "Optional[" in str(annotation) else re.sub(r"\[.*\]", "", str(annotation))
    return bool(re.search(r"(^|\| |Optional\[|typing\.)Any\b", outermost))


@pytest.mark.parametrize("name", PUBLIC)
def test_no_public_function_returns_any(name):
    assert [function.__qualname__ for function in functions_of(PUBLIC[name]) if returns_any(function)] == []


def test_a_type_checker_sees_the_names_that_are_imported_lazily():
    tree = ast.parse(Path(evopolicy.__file__).read_text())
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    declared = {alias.asname for node in imports for alias in node.names if alias.asname}
    assert declared == set(evopolicy.__all__)


def test_the_pieces_that_the_manual_lists_are_where_it_says():
    page = (Path(__file__).parents[2] / "docs" / "writing-a-study.md").read_text()
    rows = re.findall(r"^\|[^|]+\| (`[^|]+) \| (`[a-z_]+\.[a-z_`., ]+) \|$", page, re.MULTILINE)
    assert len(rows) > 10
    for names, modules in ([re.findall("`(.+?)`", cell) for cell in row] for row in rows):
        homes = [import_module(f"evopolicy.{module}") for module in modules]
        assert all(any(hasattr(home, name) for home in homes) for name in names), names
