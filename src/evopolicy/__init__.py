"""Evolve decision policies from a table of past decisions or on a control task."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evopolicy.errors import InputError as InputError

if TYPE_CHECKING:
    from evopolicy.web.serve import serve as serve
    from evopolicy.workflows.demo import demo as demo
    from evopolicy.workflows.evolution import Evolution as Evolution
    from evopolicy.workflows.evolve import evolve as evolve
    from evopolicy.workflows.export import export as export
    from evopolicy.workflows.fit import fit as fit
    from evopolicy.workflows.init import init as init
    from evopolicy.workflows.learn import learn as learn
    from evopolicy.workflows.learner import Learner as Learner
    from evopolicy.workflows.load import load as load
    from evopolicy.workflows.prescribe import prescribe as prescribe
    from evopolicy.workflows.resume import resume as resume
    from evopolicy.workflows.rules import rules as rules
    from evopolicy.workflows.update import update as update

# Imported on first use, so that `evopolicy --help` loads no numerical library.
_HOMES = {
    "demo": "workflows.demo",
    "export": "workflows.export",
    "fit": "workflows.fit",
    "init": "workflows.init",
    "prescribe": "workflows.prescribe",
    "update": "workflows.update",
    "rules": "workflows.rules",
    "evolve": "workflows.evolve",
    "Evolution": "workflows.evolution",
    "learn": "workflows.learn",
    "Learner": "workflows.learner",
    "resume": "workflows.resume",
    "serve": "web.serve",
    "load": "workflows.load",
}
__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'evopolicy' has no attribute {name!r}")
    return getattr(import_module(f"evopolicy.{_HOMES[name]}"), name)
