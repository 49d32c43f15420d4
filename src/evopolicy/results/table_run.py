"""A finished `fit`, in memory or opened from its folder."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evopolicy.errors import InputError, unknown
from evopolicy.policies.reach import confined
from evopolicy.policies.table_policy import Harness, Policy, read_policy
from evopolicy.predictors.predictor import Predictor
from evopolicy.report.portraits import Portraits
from evopolicy.report.shell import REPORT, Page
from evopolicy.runs.folder import FORMAT, read_part, write_run
from evopolicy.runs.record import Record
from evopolicy.tables.files import Table
from evopolicy.tables.ledger import PART, ROWS_FILE, Ledger
from evopolicy.tabular.outlook import Outlook

if TYPE_CHECKING:
    from evopolicy.tabular.provenance import Provenance


BASELINES = ("practice", "untargeted")


class Policies(Record):
    harness: Harness
    front: dict[str, Policy]  # by id; also the baselines, which the summary lists only if recommended


class TableRun:
    """`summary` is the content of summary.json. The larger parts are read when first needed."""

    def __init__(
        self,
        summary: dict[str, Any],
        policies: Policies,
        outlook: Outlook | None = None,
        provenance: "Provenance | None" = None,
        own_predictor: Predictor | None = None,
        folder: Path | None = None,
        ledger: Ledger | None = None,
        portraits: Portraits | None = None,
    ) -> None:
        self.summary: dict[str, Any] = {"format": FORMAT, **summary}
        self.policies, self.own_predictor, self.folder = policies, own_predictor, folder
        self._outlook, self._provenance = outlook, provenance
        self._ledger, self._portraits = ledger, portraits

    @classmethod
    def open(cls, folder: Path, summary: dict[str, Any]) -> "TableRun":
        return cls(summary, read_part(folder, "policies", Policies), folder=folder.resolve())

    def save(self, out: str | PathLike[str], overwrite: bool = False) -> None:
        parts = {"policies": self.policies, "outlook": self.outlook, "provenance": self.provenance}
        documents: dict[str, str | bytes] = {REPORT: self.report().html()}
        if ledger := self.ledger:
            parts[PART], documents[ROWS_FILE] = ledger.index, ledger.parquet()
        parts |= {"portraits": self.portraits} if self.portraits else {}
        write_run(Path(out), self.summary, parts, documents, overwrite=overwrite)
        self.folder = Path(out).resolve()

    @property
    def verdict(self) -> str:
        return self.summary["verdict"]

    @property
    def recommended(self) -> str | None:
        return self.summary["recommended"]

    @property
    def outlook(self) -> Outlook:
        if self._outlook is None:
            assert self.folder is not None
            self._outlook = read_part(self.folder, "outlook", Outlook)
        return self._outlook

    @property
    def provenance(self) -> "Provenance":
        from evopolicy.tabular.provenance import Provenance

        if self._provenance is None:
            assert self.folder is not None
            self._provenance = read_part(self.folder, "provenance", Provenance)
        return self._provenance

    @property
    def ledger(self) -> Ledger | None:
        """The rows that `update` needs. None if their file was deleted from the run."""
        if self._ledger is None and self.folder:
            self._ledger = Ledger.open(self.folder)
        return self._ledger

    @property
    def portraits(self) -> Portraits | None:
        """None for a run that was saved without them."""
        if self._portraits is None and self.folder and (self.folder / "portraits.json").exists():
            self._portraits = read_part(self.folder, "portraits", Portraits)
        return self._portraits

    def report(self) -> Page:
        from evopolicy.report.table_report import table_report

        return table_report(self.summary, self.provenance.roles, self.portraits)

    def _repr_html_(self) -> str:
        return self.report().in_notebook()

    def policy_id(self, policy: str | None = None) -> str:
        """The id given, checked; by default the recommended one. The name of a rules file serves as an id too."""
        policy = self.recommended if policy is None else policy
        if policy is None:
            raise InputError(
                f"{self.summary['sentence']} Name a policy with --policy; summary.json lists them."
            )
        listed = [*BASELINES, *(each["id"] for each in self.summary["policies"])]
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

    def prescribe(self, table: Table, **options: Any) -> Any:
        """`evopolicy.prescribe` for this run."""
        from evopolicy.commands.prescribe import prescribe

        return prescribe(self, table, **options)

    def __repr__(self) -> str:
        return f"<TableRun of {len(self.summary['policies'])} policies: {self.verdict}. {self.summary['sentence']}>"
