"""Scenarios as a CSV file in which every name and label stays text."""

import csv
import io
from collections.abc import Iterable, Sequence

import polars as pl

from evopolicy.web.what_if import WhatIf

_FORMULA_STARTS = ("=", "+", "-", "@")


def spreadsheet_csv(lines: Iterable[Iterable[object]]) -> bytes:
    """A spreadsheet would run text that starts like a formula, so such text gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text).writerows(
        (
            f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell
            for cell in line
        )
        for line in lines
    )
    return text.getvalue().encode("utf-8-sig")  # the mark tells Excel the encoding


def scenarios_csv(names: Sequence[str], contexts: pl.DataFrame, answers: Sequence[WhatIf]) -> bytes:
    lines = []
    for name, context, answer in zip(names, contexts.iter_rows(named=True), answers, strict=True):
        own = answer.yours
        expected = {f"expected_{name}": value for name, value in own.objectives.items()}
        for outcome, estimate in own.outcomes.items():
            ends = {"": estimate.value, "_low": estimate.low, "_high": estimate.high}
            expected |= {f"expected_{outcome}{end}": value for end, value in ends.items()}
        cautions = [*answer.unfamiliar, *own.untried, *(f"Breaks {sql}." for sql in own.broken)]
        lines.append(
            [
                ("scenario", name),
                ("policy", answer.policy_id),
                *context.items(),
                *own.actions.items(),
                *expected.items(),
                ("cautions", " ".join(cautions)),
            ]
        )
    return spreadsheet_csv(
        [[heading for heading, _ in lines[0]], *([cell for _, cell in line] for line in lines)]
    )
