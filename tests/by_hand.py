"""Harnesses and policies built without a search."""

import numpy as np
from builders import decisions_of

from evopolicy.experts.imitation.table_distiller import ContextSample, TableDistiller
from evopolicy.genomes.dense import DenseGenome
from evopolicy.policies.encoder import fit_encoder
from evopolicy.policies.guard import open_guard
from evopolicy.policies.guard_fitting import find_regions
from evopolicy.policies.requirements import state_requirements
from evopolicy.policies.table_policy import Harness, TablePolicy, decide
from evopolicy.results.table_run import Policies, TableRun
from evopolicy.tables.values import read_values


def harness_of(table, encoding=None, **problem):
    """Its guard has one cell, and the regions of the table's actions. `encoding` replaces encoder fields."""
    decisions = decisions_of(table, **problem)
    roles, rows, space = decisions.roles, decisions.rows, decisions.space
    encoder = fit_encoder(rows.values, roles.context, decisions.readings, decisions.labels)
    encoder = encoder.model_copy(update=encoding)
    regions = find_regions(space, rows.actions, np.random.default_rng(0))[0]
    guard = open_guard(space, encoder.width, space.typical(rows.actions)).model_copy(
        update={"active": True, "regions": regions, "cell_regions": np.ones((1, len(regions)), bool)}
    )
    requirements = state_requirements(roles.require, space)
    return Harness(encoder=encoder, space=space, guard=guard, requirements=requirements)


def with_guard(harness, **fields):
    return harness.model_copy(update={"guard": harness.guard.model_copy(update=fields)})


def in_two_cells(harness, feature, **fields):
    """Cell 1 is where the feature is above a half."""
    guard = harness.guard
    split = {"feature": np.array([feature]), "threshold": np.array([0.5]), "children": np.array([[-1, -2]])}
    by_cell = ("usual", "band", "extent", "cell_levels", "cell_regions")
    doubled = {name: np.repeat(getattr(guard, name), 2, axis=0) for name in by_cell}
    return with_guard(harness, cells=guard.cells.model_copy(update=split), **doubled | fields)


def network(harness, seed=0, size=1.0):
    genome = DenseGenome(inputs=harness.encoder.inputs, outputs=harness.space.outputs, units=3)
    rng = np.random.default_rng(seed)
    hidden, output = rng.normal(size=(1, 3, genome.inputs + 1)), rng.normal(size=(1, genome.outputs, 4))
    return TablePolicy(genome=genome, individual=genome.from_layers(hidden, size * output))


def contexts_of(harness, table):
    return harness.encoder.encode(read_values(table, harness.encoder.readings))


def decided(harness, policy, table, lots=None):
    """The table with what `decide` gives its rows."""
    contexts = contexts_of(harness, table)
    actions, statuses = decide(harness, [policy], contexts, lots)
    return table.with_columns(harness.prescribed_columns(contexts.values, actions[0], statuses[0]))


def run_of(harness, policy, **summary):
    plain = {"kind": "table", "verdict": "better", "sentence": "It is.", "baseline": "practice"}
    named = {"recommended": "p01", "policies": [{"id": "p01"}]}
    return TableRun(plain | named | summary, Policies(harness=harness, front={"p01": policy}))


def distiller_of(harness, table):
    """Half of the rows are for training. It has no predictor."""
    values = read_values(table, harness.encoder.readings)
    return TableDistiller(harness, None, None, ContextSample.of(values[::2], values[1::2]))
