"""Small simulated problems for tests of the parts of table mode."""

import numpy as np
import polars as pl

from evopolicy.policies.encoder import fit_encoder
from evopolicy.policies.guard import open_guard
from evopolicy.policies.requirements import state_requirements
from evopolicy.policies.table_policy import Harness
from evopolicy.tables.decisions import decisions_from, read_cells, usable_rows
from evopolicy.tables.problem import state_problem
from evopolicy.tables.roles import assign_roles


def decisions_of(frame, **problem):
    frame = pl.DataFrame(frame)
    roles = assign_roles(state_problem(None, problem), frame.columns)
    readings, values, labels = read_cells(frame, roles)
    usable, _, left_out = usable_rows(values, roles)
    return decisions_from(values.filter(usable), roles, readings, labels, left_out)


def open_harness(decisions):
    """A harness without a guard, and the rows' contexts."""
    roles, rows, space = decisions.roles, decisions.rows, decisions.space
    encoder = fit_encoder(rows.values, roles.context, decisions.readings, decisions.labels)
    guard = open_guard(space, encoder.width, space.typical(rows.actions))
    requirements = state_requirements(roles.require, space)
    harness = Harness(encoder=encoder, space=space, guard=guard, requirements=requirements)
    return harness, encoder.encode(rows.values[list(roles.context)])


def mailing(rows=3000, seed=0):
    """Randomized. A mail adds 1 where x > 0 and takes 1 away elsewhere, so the best gain is 0.5."""
    rng = np.random.default_rng(seed)
    x, mail = rng.standard_normal(rows), rng.choice(["Mail", "None"], rows)
    sales = x + (mail == "Mail") * np.sign(x) + rng.normal(0, 0.5, rows)
    return pl.DataFrame({"x": x, "town": rng.choice(["Ayr", "Bude"], rows), "mail": mail, "sales": sales})


MAILING = {
    "context": "x,town",
    "action": "mail",
    "maximize": "sales",
    "minimize": "mail = 'Mail' AS mails",
    "randomized": True,
}


def trial(rows, effect, seed=0, share=0.5, noise=1.0):
    """Randomized, with `effect(age, x)` for a mail."""
    rng = np.random.default_rng(seed)
    age, x, mailed = rng.integers(18, 80, rows), rng.standard_normal(rows).round(3), rng.random(rows) < share
    sales = 20 + mailed * effect(age, x) + rng.normal(0, noise, rows)
    return pl.DataFrame({"age": age, "x": x, "mail": np.where(mailed, "yes", "no"), "sales": sales})


TRIAL = {"context": "age,x", "action": "mail", "maximize": "sales", "randomized": True}
BUDGET = {"minimize": "mail = 'yes' AS mails", "limit": "mails <= 0.3"}
MAILED = pl.col("mail") == "yes"


def mailed_share(run, table, **options):
    return (run.prescribe(table, **options)["prescribed_mail"] == "yes").mean()


def covered(gain, truth):
    """Within three standard errors, since one 95% interval in twenty must miss."""
    return abs(gain["value"] - truth) <= 1.5 * (gain["high"] - gain["value"])


def dosing(rows=6000, seed=0):
    """Observational. The sicker get more and do worse; see `dose_effect`."""
    rng = np.random.default_rng(seed)
    severity, marker = rng.standard_normal((2, rows))
    dose = 10 + 2 * severity + rng.standard_normal(rows)
    health = dose_effect(severity, marker, dose) - 3 * severity + rng.normal(0, 0.5, rows)
    return pl.DataFrame({"severity": severity, "marker": marker, "dose": dose, "health": health})


def dose_effect(severity, marker, dose):
    return -0.4 * (dose - 10 - 2 * severity - 0.7 * marker) ** 2


DOSING = {"context": "severity,marker", "action": "dose", "maximize": "health"}


def recommended(run):
    return next(policy for policy in run.summary["policies"] if policy["id"] == run.recommended)
