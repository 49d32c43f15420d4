"""A simulated subscription business, whose true response to every offer is known.

Before each renewal an agent chose a discount and a way of getting in touch. Agents gave more to
customers who seemed about to leave, so in the raw table high discounts go with low revenue.
"""

from typing import Any

import numpy as np
import polars as pl

from evopolicy.runs.record import Array

PROBLEM: dict[str, Any] = {
    "context": "plan,monthly_fee,months_as_customer,logins_last_month,support_tickets,auto_pay,region",
    "action": "discount,contact",
    "maximize": "revenue",
    "minimize": "CASE contact WHEN 'call' THEN 9 WHEN 'email' THEN 0.5 ELSE 0 END AS contact_cost",
}
_CONTACT_COSTS = {"none": 0.0, "email": 0.5, "call": 9.0}


def simulate_renewals(rows: int, seed: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    plan = rng.choice(3, rows, p=[0.5, 0.35, 0.15])
    customers = pl.DataFrame(
        {
            "plan": np.array(["Basic", "Plus", "Pro"])[plan],
            "monthly_fee": (np.array([12, 25, 45])[plan] * rng.uniform(0.85, 1.15, rows)).round(2),
            "months_as_customer": rng.integers(1, 61, rows),
            "logins_last_month": rng.poisson(rng.gamma(2, 5, rows)),
            "support_tickets": rng.poisson(0.7, rows),
            "auto_pay": rng.random(rows) < 0.55,
            "region": pl.Series(rng.choice(["North", "South", "East", "West"], rows)).scatter(
                range(0, rows, 40), None
            ),
        }
    )
    worry = 1 - _renewal_chance(customers, np.zeros(rows), np.full(rows, "none"))
    discount = np.clip(rng.normal(5 + 20 * worry, 8), 0, 40).round()
    logits = np.outer(worry, [0, 0.5, 1.2]) + np.array([0.3, 0, -0.7])
    contact = np.array(list(_CONTACT_COSTS))[(logits + rng.gumbel(size=(rows, 3))).argmax(axis=1)]
    renewed = rng.random(rows) < _renewal_chance(customers, discount, contact)
    revenue = (renewed * _price(customers, discount)).round(2)
    return customers.with_columns(discount=discount.astype(int), contact=contact, revenue=revenue)


def true_means(customers: pl.DataFrame, discount: pl.Series, contact: pl.Series) -> dict[str, float]:
    """The objectives' expected means if these customers get these actions."""
    offered = discount.to_numpy()
    revenue = _renewal_chance(customers, offered, contact.to_numpy()) * _price(customers, offered)
    return {
        "revenue": float(revenue.mean()),
        "contact_cost": float(contact.replace_strict(_CONTACT_COSTS).to_numpy().mean()),
    }


def _price(customers: pl.DataFrame, discount: Array) -> Array:
    return 12 * customers["monthly_fee"].to_numpy() * (1 - discount / 100)


def _renewal_chance(customers: pl.DataFrame, discount: Array, contact: Array) -> Array:
    """Discounts sway new customers, calls help those with open tickets, and e-mails wake the dormant up."""
    months, logins, tickets, auto_pay = (
        customers[name].to_numpy()
        for name in ("months_as_customer", "logins_last_month", "support_tickets", "auto_pay")
    )
    loyalty = -1.4 + 0.03 * months + 0.45 * np.log1p(logins) - 0.6 * tickets + 0.8 * auto_pay
    offer = 2.6 * np.exp(-months / 18) * np.tanh(discount / 15)
    call = (contact == "call") * 0.9 * np.minimum(tickets, 2)
    email = (contact == "email") * np.where(auto_pay & (logins < 5), -0.8, 0.3)
    return 1 / (1 + np.exp(-(loyalty + offer + call + email)))
