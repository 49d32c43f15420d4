"""A page is one HTML file that needs nothing else: a template, its data as JSON, and its scripts.

Templates extend `shell.html` and are escaped by Jinja. Scripts find the data in `DATA` and build on
`common.js`, whose helpers set text and never markup. The page's policy lets only these scripts run.
"""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from html import escape
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

if TYPE_CHECKING:
    from jinja2 import Environment

REPORT = "report.html"
_ASSETS = Path(__file__).parent / "assets"


@dataclass(frozen=True)
class Page:
    title: str
    template: str
    scripts: tuple[str, ...]
    data: Mapping[str, Any]  # the template's variables, and the scripts' DATA
    assets: Path = _ASSETS  # searched before the shell's own folder
    served: bool = False  # whether it may call the server that it came from

    def html(self) -> str:
        environment, names = _environment(self.assets), ("common.js", *self.scripts)
        assert environment.loader is not None
        sources = (environment.loader.get_source(environment, name)[0] for name in names)
        scripts = [_plotly(), _with_hash("\n".join(sources))]
        allowed = " ".join(digest for _, digest in scripts)
        policy = f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data: blob:"
        # No `<` is left, so nothing in the data can end its element.
        data = to_json(self.data, inf_nan_mode="null").decode().replace("<", "\\u003c")
        return environment.get_template(self.template).render(
            self.data,
            title=self.title,
            content_policy=policy + "; connect-src 'self'" * self.served,
            data_as_json=data,
            scripts=[source for source, _ in scripts],
        )

    def in_notebook(self) -> str:
        """A frame that keeps the page's styles and scripts apart from the notebook's."""
        return (
            f'<iframe sandbox="allow-scripts allow-downloads" title="{escape(self.title)}" '
            f'style="width:100%;height:900px;border:0" srcdoc="{escape(self.html())}"></iframe>'
        )


def figure(number: float | None) -> str:
    """A number as `figure` in common.js prints it."""
    if number is None:
        return "\u2013"
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"


def signed(number: float) -> str:
    return (f"{number:+,.0f}" if abs(number) >= 100 else f"{number:+.3g}").replace("-", "\u2212", number < 0)


@cache
def _environment(assets: Path) -> Environment:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    loader = FileSystemLoader([assets, _ASSETS])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"figure": figure, "signed": signed}
    return environment


@cache
def _plotly() -> tuple[str, str]:
    """Read from the package without importing it, which would take longer than most searches."""
    package = find_spec("plotly")
    assert package is not None and package.origin is not None
    return _with_hash((Path(package.origin).parent / "package_data" / "plotly.min.js").read_text("utf-8"))


def _with_hash(script: str) -> tuple[str, str]:
    return script, f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
