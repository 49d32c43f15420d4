"""How a run came about."""

from evopolicy.experts.imitation.result import Rules
from evopolicy.experts.imitation.table_distiller import ContextSample
from evopolicy.runs.record import Arrays, Record
from evopolicy.spaces import Reading
from evopolicy.tables.roles import Roles
from evopolicy.tabular.front_search import Founding
from evopolicy.tabular.settings import Settings


class Provenance(Record):
    roles: Roles
    settings: Settings
    evolution: Founding  # with the whole lineage
    readings: dict[str, Reading] = {}  # noqa: RUF012  (of the context and action columns)
    sample: ContextSample | None = None
    rules: Rules | None = None  # for the recommended policy, or the network that they stand in for
    experts: Arrays = {}  # noqa: RUF012  (by name, their actions on the sample)
