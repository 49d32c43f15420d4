"""Which context columns identify people. The models adjust for them, but no policy, report or export holds them."""

import re

import polars as pl

from evopolicy.policies.encoder import MANY_LABELS

_PERSON = (
    "customer|cust|client|patient|user|member|employee|staff|person|subscriber|student|pupil|donor|account|"
    "household|participant|subject|respondent|contact|driver|doctor|physician|agent|guest|visitor|buyer|borrower"
)
_NAMING = "id|no|nr|num|number|code|key|name|ref|uuid|guid"
_PERSONAL = (
    "(?:first|last|full|given|family|sur|fore|nick|user) ?name|e ?mail(?: address)?|(?:tele|cell|mobile )?phone|"
    "mobile|(?:street|home|postal|ip) address|address|ssn|social security|passport|iban|mrn|nhs|national id"
)
_HEADINGS = re.compile(
    rf"id|name|(?:{_PERSON}) ?(?:{_NAMING})?|(?:(?:{_PERSON}) ?)?(?:{_PERSONAL}) ?(?:{_NAMING})?"
)
_CELLS = (
    r"[^\s@]+@[^\s@]+\.[a-z]{2,}",  # an e-mail address
    r"^\+?\(?\d(?:[ .()/-]{0,2}\d){8,18}$",  # a telephone, card or social security number
    r"^\d{1,3}(?:\.\d{1,3}){3}$",  # an IP address
    r"^[a-z]{2}\d\d(?: ?[a-z\d]){11,30}$",  # an IBAN
)
_SAMPLE = 1000


def identifies_people(values: pl.Series) -> bool:
    """By what its labels look like or, if it has many values, by its heading."""
    labels = values.drop_nulls().head(_SAMPLE)
    if values.dtype == pl.String and 2 * labels.str.contains("|".join(_CELLS)).sum() > len(labels):
        return True
    words = re.sub(r"[\W_]+", " ", re.sub("(?<=[a-z])(?=[A-Z])", " ", values.name)).lower().strip()
    return bool(_HEADINGS.fullmatch(words)) and values.n_unique() > MANY_LABELS
