"""A finished `fit`, in memory or opened from its folder."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, final

import numpy as np
import polars as pl

from evopolicy.errors import InputError, check_range, listed, unknown
from evopolicy.evidence.verdict import Verdict
from evopolicy.experts.sources import Language
from evopolicy.policies.reach import confined
from evopolicy.policies.table_policy import Harness, Lottery, Policy, read_policy
from evopolicy.predictors.cloned import ClonedPredictor, is_unfitted
from evopolicy.predictors.predictor import Predictor
from evopolicy.predictors.user_model import UserPredictor, knowing_labels, resolve_predictor, wants_pandas
from evopolicy.progress import say, warn
from evopolicy.report.portraits import Portraits
from evopolicy.report.shell import Page
from evopolicy.results.run import Run
from evopolicy.runs.files import check_free
from evopolicy.runs.folder import FORMAT, read_part
from evopolicy.runs.record import Record
from evopolicy.runs.user_code import CodeReference
from evopolicy.tables.decisions import rows_of
from evopolicy.tables.encoding import decodes
from evopolicy.tables.files import Table, check_table_name
from evopolicy.tables.ledger import PART, ROWS_FILE, Index, Ledger, without_propensity
from evopolicy.tables.lists import read_list
from evopolicy.tables.values import read_values
from evopolicy.tabular.prescribing import Exploration, Outlook, Prescriber, lots_for, name_new_labels
from evopolicy.tabular.schema import TableSummary
from evopolicy.threads import reproducible_threads

if TYPE_CHECKING:
    import pandas as pd

    from evopolicy.tabular.provenance import Provenance


BASELINES = ("practice", "untargeted")
MOST_ROWS_WRITTEN = 200_000_000


class Policies(Record):
    harness: Harness
    front: dict[str, Policy]  # by id; also the baselines, which the summary lists only if recommended


@final
class TableRun(Run[TableSummary]):
    """What `fit`, `update` and `demo` return. The larger parts are read when first needed."""

    kind = "table"
    folder: Path | None = None
    own_predictor: Predictor | None = None

    def __init__(self, summary: TableSummary, policies: Policies, **parts: Any) -> None:
        """`parts` are `folder`, `own_predictor` and, for a new run, those that are otherwise read from the folder."""
        self.summary, self.policies = {"format": FORMAT, **summary}, policies
        vars(self).update(parts)

    @classmethod
    def open(cls, folder: Path, summary: Any) -> TableRun:
        return cls(summary, read_part(folder, "policies", Policies), folder=folder.resolve())

    def parts(self) -> dict[str, Record | bytes]:
        parts: dict[str, Record | bytes] = {
            "policies": self.policies,
            "outlook": self.outlook,
            "provenance": self.provenance,
        }
        if ledger := self.ledger:
            parts |= {PART: ledger.index, ROWS_FILE: ledger.parquet()}
        return parts | ({"portraits": self.portraits} if self.portraits else {})

    def save(self, out: str | PathLike[str], overwrite: bool = False) -> None:
        super().save(out, overwrite)
        self.folder = Path(out).resolve()

    @property
    def verdict(self) -> Verdict:
        return self.summary["verdict"]

    @property
    def recommended(self) -> str | None:
        return self.summary["recommended"]

    @cached_property
    def outlook(self) -> Outlook:
        return read_part(cast(Path, self.folder), "outlook", Outlook)

    @cached_property
    def provenance(self) -> "Provenance":
        from evopolicy.tabular.provenance import Provenance

        return read_part(cast(Path, self.folder), "provenance", Provenance)

    @cached_property
    def ledger(self) -> Ledger | None:
        """The rows that `update` needs. None if their file was deleted from the run."""
        return Ledger.open(self.folder) if self.folder else None

    @cached_property
    def portraits(self) -> Portraits | None:
        """None for a run that was saved without them."""
        saved = self.folder and (self.folder / "portraits.json").exists()
        return read_part(cast(Path, self.folder), "portraits", Portraits) if saved else None

    def report(self) -> Page:
        from evopolicy.report.table_report import table_report

        return table_report(self.summary, self.provenance.roles, self.portraits)

    def policy_id(self, policy: str | None = None) -> str:
        """The id given, checked; by default the recommended one. The name of a rules file serves as an id too."""
        policy = self.recommended if policy is None else policy
        if policy is None:
            raise InputError(
                f"{self.summary['sentence']} Name a policy with --policy; summary.json lists them."
            )
        listed = [*BASELINES, *self.ids]
        if policy not in listed and Path(policy).is_file():
            harness, sample = self.policies.harness, self.provenance.sample
            rules = read_policy(Path(policy), harness)
            self.policies.front[policy] = (
                confined(harness, rules, harness.encoder.encode(sample.values())) if sample else rules
            )
        if policy not in self.policies.front:
            raise unknown("policy", policy, self.policies.front)
        return policy

    @property
    def tested(self) -> str | None:
        """The policy that the verdict is on. After `worse` it is no longer the recommended one."""
        return self.summary.get("tested", self.recommended)

    def deployed_id(self, policy: str | None = None) -> str:
        """`policy_id` for a policy that will act on real rows. After `worse` there is no default."""
        if policy is None and self.verdict == "worse":
            baseline = self.summary["baseline"]
            keep = f"--policy {baseline} for the baseline, or " if baseline in self.policies.front else ""
            raise InputError(
                f"The verdict is worse. {self.summary['sentence']} So nothing is deployed unless you name it: "
                f"give {keep}--policy {self.tested} to deploy that policy all the same."
            )
        if policy is None and not self.summary.get("practice_imitable", True):
            raise InputError(
                f"{self.summary['sentence']} Go on deciding as you do: practice follows something that a policy "
                "cannot see, so a lottery with its shares is shown to do worse. --policy practice deploys that "
                "lottery all the same."
            )
        return self.policy_id(policy)

    def standing(self, policy: str) -> str:
        """The verdict, for whoever deploys this policy. It quotes the user's own names."""
        other = (
            "" if self.tested in (None, policy) else f" That verdict is on {self.tested}, not on {policy}."
        )
        return f"Verdict: {self.verdict}. {self.summary['sentence']}{other}"

    def language(self, table: Table = "a file") -> Language:
        """How the user's code was asked in the fit. `table` picks pandas or Polars only if the run does not say."""
        harness, pandas = self.policies.harness, self.outlook.pandas
        readings = harness.encoder.readings
        # The encoder holds only the labels that a policy reads. The ledger's index outlasts its rows.
        labels: dict[str, dict[Any, Any]] = {
            column.name: dict(zip(column.keys, column.labels, strict=True))
            for column in harness.encoder.columns
            if column.kind == "label"
        }
        if self.folder and (self.folder / f"{PART}.json").is_file():
            spelt = read_part(self.folder, PART, Index).labels
        else:
            spelt = self.ledger.index.labels if self.ledger else {}
        for name in (name for name, reading in readings.items() if reading.kind == "text"):
            labels[name] = labels.get(name, {}) | dict(spelt.get(name, ()))
        pandas = wants_pandas(table) if pandas is None else pandas
        return Language(harness.space, tuple(readings), self.provenance.readings, labels, pandas)

    def predictor(self, given: Any = None, table: Table = "a file") -> Predictor:
        """The run's own predictor, or else the user's: it is `given` again, and asked as it was in the fit."""
        if self.outlook.predictor is not None:
            if given is not None:
                raise InputError(
                    "This run has its own predictor, to which its intervals are calibrated. Drop --predictor."
                )
            return self.outlook.predictor
        used = self.summary["own_predictor"]
        assert used is not None
        if given is None and self.own_predictor is not None:
            return self.own_predictor
        model, named = resolve_predictor(given)
        if model is None or not isinstance(named, CodeReference):
            raise InputError(
                f"This run was fitted with your own predictor, {used['name']}. Give it again with --predictor."
            )
        if named.sha256 and used["sha256"] and named.sha256 != used["sha256"]:
            raise InputError(
                f"{named.name} has changed since the fit, so the intervals would be wrong. Fit again with it."
            )
        language = self.language(table)
        names = self.outlook.goals.target_names
        users = UserPredictor(
            model, language.space, language.context, language.labels, names, language.pandas
        )
        if not is_unfitted(model):
            return users
        if not self.ledger:
            raise InputError(f"The run has no {ROWS_FILE} to fit {named.name} on. Give a fitted model.")
        return ClonedPredictor(users).fitted_on(
            rows_of(self.ledger.values, without_propensity(self.provenance.roles), language.space)
        )

    @decodes
    def prescribe(
        self,
        table: Table,
        *,
        out: str | PathLike[str] | None = None,
        policy: str | None = None,
        explore: float | None = None,
        seed: int | None = None,
        outcomes: bool = False,
        predictor: Any = None,
        encoding: str | None = None,
        threads: int | None = None,
        overwrite: bool = False,
    ) -> "pl.DataFrame | pd.DataFrame":
        """`evopolicy.prescribe` for this run."""
        check_range("--seed", seed, 0, 2**128)
        exploring = Exploration.of(explore, seed, policy)
        if out is not None:
            check_table_name(Path(out))
            check_free(Path(out), overwrite)
        harness, front = self.policies.harness, self.policies.front
        ids = self.ids if policy == "all" else [self.deployed_id(policy)]
        model = self.predictor(predictor, table) if outcomes else None
        given = read_list(table, harness.encoder.readings)
        frame, policies = given.frame, [front[name] for name in ids]
        if (rows := len(frame) * len(ids)) > MOST_ROWS_WRITTEN:
            raise InputError(
                f"That would be {rows:,} rows; the limit is {MOST_ROWS_WRITTEN:,}. Split the table."
            )

        with reproducible_threads(threads):
            values = read_values(frame, harness.encoder.readings)
            expecting = (self.outlook, knowing_labels(model, frame, values)) if model else None
            limited = policy is None and bool(self.summary["limits"])
            by_lot = limited or any(isinstance(chosen, Lottery) for chosen in policies)
            lots = lots_for(values, seed) if by_lot else np.zeros(len(values))
            prescriber, rationed = Prescriber(harness, values, lots, exploring), None
            if limited:
                predicted = {entry["id"]: entry["predicted"] for entry in self.summary["policies"]}
                rationed = prescriber.within_limits(ids[0], front, predicted, self.outlook.goals)
            added = prescriber.columns(policies, rationed, expecting)
        if policy == "all":
            added.insert_column(
                0, pl.Series("policy", ids).gather(np.repeat(np.arange(len(ids)), len(frame)))
            )
        if taken := [name for name in added.columns if name in frame.columns]:
            raise InputError(
                f"The table already has {listed(taken)}, which prescribe adds. Rename or drop them first."
            )
        counts = dict(added["prescribed_status"].value_counts(sort=True).iter_rows())
        (say if self.verdict == "better" else warn)(
            self.standing(ids[0] if len(ids) == 1 else self.tested or ids[0])
        )
        say("Prescribed: " + ", ".join(f"{count:,} {status}" for status, count in counts.items()) + ".")
        name_new_labels(harness.encoder, values)
        if exploring:
            exploring.report()

        return given.hand_back(added, out)

    def __repr__(self) -> str:
        return f"<TableRun of {len(self.ids)} policies: {self.verdict}. {self.summary['sentence']}>"
