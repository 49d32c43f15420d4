"""The keys of a table's `summary.json`, which docs/verdict.md and docs/update.md explain."""

from typing import Any, Literal, NotRequired, TypedDict

from evopolicy.evidence.aipw import Gain
from evopolicy.evidence.candidates import PolicyKind
from evopolicy.evidence.verdict import Baseline, Verdict

type Means = dict[str, float]  # by objective


class GainSummary(TypedDict):
    value: float
    low: float
    high: float


def gain_summary(gain: Gain | None) -> GainSummary | None:
    return None if gain is None else {"value": gain.value, "low": gain.low, "high": gain.high}


class LimitSummary(GainSummary):
    limit: str
    broken: bool


class PolicySummary(TypedDict):
    id: str
    kind: PolicyKind
    individual: int | None
    size: int | None
    expert: NotRequired[str | None]
    predicted: Means
    claimed: Means
    gain: dict[str, GainSummary | None]
    against: dict[str, dict[str, GainSummary | None]]
    effective_rows: float
    statuses: dict[str, float]
    ancestry: dict[str, float]
    rules: NotRequired[str]


class RowCounts(TypedDict):
    used: int
    groups: NotRequired[int]
    left_out: dict[str, int]
    training: int
    validation: int
    test: int


class PreviousSummary(TypedDict):
    policy: str
    gain: dict[str, GainSummary | None]
    verdict: Verdict
    sentence: str


class UpdateSummary(TypedDict):
    batches: list[int]
    window: int | str | None
    fitted_on: Literal["all", "known-chances"]
    effect_errors: dict[str, float] | None
    chances_known: bool
    previous: PreviousSummary | None
    first_practice: GainSummary | None


class TableSummary(TypedDict):
    """Keys that are not required belong to `update` or `demo`, or are absent from older runs."""

    format: NotRequired[int]
    kind: Literal["table"]
    verdict: Verdict
    sentence: str
    targeting: str | None
    recommended: str | None
    tested: NotRequired[str | None]
    baseline: Baseline
    practice: Means
    practice_imitable: NotRequired[bool]
    constants: list[Means]
    limit_checks: NotRequired[list[LimitSummary]]
    evaluation: NotRequired[dict[str, Any] | None]
    sensitivity: dict[str, float] | None
    pilot_rows: int | None
    missing_rows: NotRequired[dict[str, Any] | None]
    main: str
    objectives: list[dict[str, str]]
    limits: list[str]
    actions: list[dict[str, str]]
    columns: NotRequired[dict[str, list[str]]]
    rows: RowCounts
    test_openings: int
    warnings: list[str]
    own_predictor: dict[str, Any] | None
    predictors: list[dict[str, Any]]
    preset: str
    genome: str
    seed: int
    generations: int
    evaluations: int
    stopped: str | None
    progress: list[float]
    search_seconds: float
    seconds: float
    policies: list[PolicySummary]
    contributions: dict[str, float]
    experts: list[dict[str, Any]]
    methods: dict[str, Any] | None
    rules: dict[str, Any] | None
    update: NotRequired[UpdateSummary]
    simulated: NotRequired[bool]
    true_gain: NotRequired[Means]
