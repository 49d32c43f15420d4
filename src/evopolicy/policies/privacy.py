"""Which context columns identify people. The models adjust for them, but no policy, report or export holds them."""

import re

import polars as pl

from evopolicy.policies.encoder import MANY_LABELS

_PERSON = (
    "customer|cust|client|patient|user|member|employee|staff|person|subscriber|student|pupil|donor|account|"
    "household|participant|subject|respondent|contact|driver|doctor|physician|agent|guest|visitor|buyer|borrower|"
    "rep|owner|holder|manager|teacher|nurse|kunde|mitarbeiter|cliente|paciente|klant"
)
_THINGS = "sku|product|item|article|part\\b|barcode|ean\\b|upc|isbn|model|store|shop"
_TRAITS = (
    "age|city|town|state|country|region|zip|post|segment|type|group|class|category|tier|level|status|source|"
    "channel|industry|occupation|job|language|plan|ward|diagnosis"
)
_NAMING = "id|identifier|no|nr|num|number|code|key|name|ref|uuid|guid"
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
    """A guess from its heading, and from what its labels look like."""
    heading = re.sub(r"[\W_]+", " ", re.sub("(?<=[a-z])(?=[A-Z])", " ", values.name)).lower().strip()
    many, labels = values.n_unique() > MANY_LABELS, values.drop_nulls().head(_SAMPLE)
    if values.dtype != pl.String:
        return many and bool(_HEADINGS.fullmatch(heading))
    patterns = _CELLS[:1] if re.search(rf"\b(?:{_THINGS})", heading) else _CELLS
    if 2 * labels.str.contains("|".join(patterns)).sum() > len(labels):
        return True
    if re.search(rf"\b(?:{_TRAITS}|{_THINGS})", heading):
        return False
    person = bool(re.search(rf"\b(?:{_PERSON})s?\b", heading))
    return (many and (person or bool(_HEADINGS.fullmatch(heading)))) or (person and "name" in heading.split())
