"""A simulated randomized table whose best policy is three rules."""

from functools import cache

import numpy as np
import polars as pl

import evopolicy

PROBLEM = {
    "context": ["age", "unit price", "region", "member", "noise"],
    "action": "offer",
    "maximize": "sales",
    "randomized": True,
}
COSTLY = PROBLEM | {"minimize": "offer != 'None' AS sent"}


def customers(rows, seed):
    rng = np.random.default_rng(seed)
    columns = {
        "age": rng.integers(18, 80, rows),
        "unit price": rng.uniform(0, 100, rows).round(2),
        "region": rng.choice(["North", "South", "Isles"], rows),
        "member": rng.random(rows) < 0.5,
        "noise": rng.standard_normal(rows),
    }
    return pl.DataFrame(columns)


def best_offer(row):
    if row["age"] >= 60:
        return "Letter"
    if row["region"] == "North" and row["member"]:
        return "Call"
    return "Voucher" if row["unit price"] < 30 else "None"


def best_offers(frame):
    return np.array([best_offer(row) for row in frame.iter_rows(named=True)])


def sales(rows=8000, seed=0):
    frame, rng = customers(rows, seed), np.random.default_rng(seed + 1)
    offer = rng.choice(["Letter", "Call", "Voucher", "None"], rows)
    return frame.with_columns(offer=offer, sales=(offer == best_offers(frame)) + rng.normal(0, 0.3, rows))


@cache
def fitted():
    return evopolicy.fit(sales(), **PROBLEM)
