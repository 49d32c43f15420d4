"""From a table's cells to rows that can be trusted: what is mended, what is weighted for, and what is refused."""

import polars as pl

from evopolicy.evidence.gaps import check_blank_actions, weigh_gaps
from evopolicy.evidence.leaks import check_leaks
from evopolicy.evidence.logged_propensities import checked_propensities
from evopolicy.evidence.outliers import set_outliers_aside
from evopolicy.evidence.probe import Probe
from evopolicy.evidence.units import find_units
from evopolicy.progress import say
from evopolicy.tables.decisions import (
    UNIT,
    WEIGHT,
    Decisions,
    coded_gaps,
    decisions_from,
    read_cells,
    usable_rows,
)
from evopolicy.tables.roles import Roles


def read_decisions(frame: pl.DataFrame, roles: Roles) -> tuple[Decisions, list[str]]:
    """And the warnings about its cells and columns."""
    readings, values, labels = read_cells(frame, roles)
    for name in (name for name in (*roles.outcomes, *roles.action) if readings[name].missing):
        if (
            not roles.spec_of(name).gaps
            and 0 < values[name].null_count() <= coded_gaps(frame[name], readings[name]).sum()
        ):
            roles = roles.model_copy(
                update={
                    "specs": roles.specs | {name: roles.specs[name].model_copy(update={"gaps": "unknown"})}
                }
            )
    check_blank_actions(values, roles)
    values, warnings = set_outliers_aside(values, roles)
    usable, blank, left_out = usable_rows(values, roles)
    decisions = decisions_from(values.filter(usable), roles, readings, labels, left_out)
    decisions, doubts = vetted(decisions, values.filter(blank), frame.filter(usable).drop(roles.columns))
    return decisions, warnings + doubts


def vetted(decisions: Decisions, blank: pl.DataFrame, spare: pl.DataFrame) -> tuple[Decisions, list[str]]:
    """`blank` are the values of rows without an outcome, and `spare` the usable rows' other cells."""
    roles = decisions.roles
    if (weights := weigh_gaps(decisions, blank)) is not None:
        decisions = decisions.with_columns(pl.Series(WEIGHT, weights))
    probe = Probe.of(decisions, decisions.rows.values, decisions.rows.actions)
    if units := None if roles.group else find_units(decisions, probe, spare):
        decisions = decisions.with_columns(pl.Series(UNIT, units.groups, pl.Int64))
    warnings = check_leaks(decisions, probe)
    if units:
        say(
            f"Rows that share {units.shared} go together, so they are kept and counted as {units.groups.max() + 1:,} "
            "groups. --group names others."
        )
    if roles.propensity:
        decisions = decisions.with_columns(
            pl.Series(roles.propensity, checked_propensities(decisions, probe, roles.propensity))
        )
    return decisions, warnings
