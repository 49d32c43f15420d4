"""Evolve decision policies from a table of past decisions or on a control task."""

from importlib import import_module
from typing import TYPE_CHECKING

from evopolicy.errors import InputError as InputError

# By module. Imported on first use, so that `evopolicy --help` loads no numerical library.
_EXPORTS = {
    "commands.demo": ["demo"],
    "commands.export": ["export"],
    "commands.fit": ["fit"],
    "commands.init": ["init"],
    "commands.prescribe": ["prescribe"],
    "commands.update": ["update"],
    "commands.rules": ["rules"],
    "commands.evolve": ["evolve", "Evolution"],
    "commands.learn": ["learn", "Learner"],
    "commands.resume": ["resume"],
    "web.serve": ["serve"],
    "results.run": ["load", "Run"],
    "results.table_run": ["TableRun"],
    "results.task_run": ["TaskRun"],
    "tables.problem": ["Problem"],
    "search.parts": ["Genome", "Judge", "Scores", "Population", "Strategy", "Brood", "Result"],
    "runs.record": ["Record", "Array"],
    "genomes.dense": ["DenseGenome"],
    "genomes.graph.genome": ["GraphGenome"],
    "genomes.rules.genome": ["RulesGenome"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if TYPE_CHECKING:
    from evopolicy.commands.demo import demo as demo
    from evopolicy.commands.evolve import Evolution as Evolution
    from evopolicy.commands.evolve import evolve as evolve
    from evopolicy.commands.export import export as export
    from evopolicy.commands.fit import fit as fit
    from evopolicy.commands.init import init as init
    from evopolicy.commands.learn import Learner as Learner
    from evopolicy.commands.learn import learn as learn
    from evopolicy.commands.prescribe import prescribe as prescribe
    from evopolicy.commands.resume import resume as resume
    from evopolicy.commands.rules import rules as rules
    from evopolicy.commands.update import update as update
    from evopolicy.genomes.dense import DenseGenome as DenseGenome
    from evopolicy.genomes.graph.genome import GraphGenome as GraphGenome
    from evopolicy.genomes.rules.genome import RulesGenome as RulesGenome
    from evopolicy.results.run import Run as Run
    from evopolicy.results.run import load as load
    from evopolicy.results.table_run import TableRun as TableRun
    from evopolicy.results.task_run import TaskRun as TaskRun
    from evopolicy.runs.record import Array as Array
    from evopolicy.runs.record import Record as Record
    from evopolicy.search.parts import Brood as Brood
    from evopolicy.search.parts import Genome as Genome
    from evopolicy.search.parts import Judge as Judge
    from evopolicy.search.parts import Population as Population
    from evopolicy.search.parts import Result as Result
    from evopolicy.search.parts import Scores as Scores
    from evopolicy.search.parts import Strategy as Strategy
    from evopolicy.tables.problem import Problem as Problem
    from evopolicy.web.serve import serve as serve
else:
    __all__ = ["InputError", *_HOMES]

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'evopolicy' has no attribute {name!r}")
        return getattr(import_module(f"evopolicy.{_HOMES[name]}"), name)
