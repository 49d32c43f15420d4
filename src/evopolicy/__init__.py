"""Evolve decision policies from a table of past decisions or on a control task."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evopolicy.errors import InputError as InputError

if TYPE_CHECKING:
    from evopolicy.commands.demo import demo as demo
    from evopolicy.commands.evolution import Evolution as Evolution
    from evopolicy.commands.evolve import evolve as evolve
    from evopolicy.commands.export import export as export
    from evopolicy.commands.fit import fit as fit
    from evopolicy.commands.init import init as init
    from evopolicy.commands.learn import learn as learn
    from evopolicy.commands.learner import Learner as Learner
    from evopolicy.commands.prescribe import prescribe as prescribe
    from evopolicy.commands.resume import resume as resume
    from evopolicy.commands.rules import rules as rules
    from evopolicy.commands.update import update as update
    from evopolicy.results.run import load as load
    from evopolicy.web.serve import serve as serve

# Imported on first use, so that `evopolicy --help` loads no numerical library.
_HOMES = {
    "demo": "commands.demo",
    "export": "commands.export",
    "fit": "commands.fit",
    "init": "commands.init",
    "prescribe": "commands.prescribe",
    "update": "commands.update",
    "rules": "commands.rules",
    "evolve": "commands.evolve",
    "Evolution": "commands.evolution",
    "learn": "commands.learn",
    "Learner": "commands.learner",
    "resume": "commands.resume",
    "serve": "web.serve",
    "load": "results.run",
}
__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'evopolicy' has no attribute {name!r}")
    return getattr(import_module(f"evopolicy.{_HOMES[name]}"), name)
