"""Who is calling, and what hosts report about their progress."""

from collections.abc import Iterable
from heapq import nsmallest
from operator import itemgetter
from typing import Literal, Self

from msgspec import Struct

from keepworth.schemas.bank_keys import DEFAULT_TENANT
from keepworth.schemas.errors import InvalidError

Scope = Literal["read", "write", "admin", "operator"]
SCOPES: tuple[Scope, ...] = ("read", "write", "admin", "operator")
LISTED_REFUSALS = 100
LISTED_TENANTS = 64
HEARTBEAT_S = 10.0


class Caller(Struct, frozen=True):
    """Each scope includes those before it. Only an operator, who holds the data itself, crosses tenants.

    `named` is None for an operator who named no tenant, and who then sees all of them where that makes sense.
    """

    named: str | None = None
    scope: Scope = "operator"

    @property
    def tenant(self) -> str:
        return self.named or DEFAULT_TENANT

    def may(self, scope: Scope) -> bool:
        return SCOPES.index(self.scope) >= SCOPES.index(scope)


class Refusal(Struct):
    source: str
    reason: str


class Receipt(Struct):
    """What became of a batch. Accepted events are durable.

    Each refused one is a dead letter, except that `erased` of them were erased or deleted before.
    """

    accepted: int = 0
    refused: int = 0
    refusals: list[Refusal] = []
    erased: int = 0

    def add(self, other: "Receipt") -> None:
        self.accepted += other.accepted
        self.refused += other.refused
        self.erased += other.erased
        self.refusals = [*self.refusals, *other.refusals][:LISTED_REFUSALS]

    def require_accepted(self) -> None:
        if self.refused:
            others = f" The other {self.accepted} went in." if self.accepted else ""
            raise InvalidError(self.refusals[0].reason + others)


class TenantPositions(Struct):
    """A journal position for each of the tenants furthest behind, and one that holds for the rest."""

    behind: dict[str, int]
    others: int

    @classmethod
    def of(cls, position: int, held_at: Iterable[tuple[str, int]]) -> Self:
        """Every tenant has come to `position`, except that something holds these further back."""
        behind: dict[str, int] = {}
        for tenant, at in held_at:
            if at < behind.get(tenant, position):
                behind[tenant] = at
        listed = nsmallest(LISTED_TENANTS + 1, behind.items(), key=itemgetter(1))
        others = listed.pop()[1] if len(listed) > LISTED_TENANTS else position
        return cls(dict(listed), others)

    @property
    def least(self) -> int:
        return min([self.others, *self.behind.values()])

    def at(self, tenant: str) -> int:
        return self.behind.get(tenant, self.others)


class TenantProblem(Struct, frozen=True):
    """Trouble that holds up only these tenants, and that no other is told of."""

    text: str
    tenants: tuple[str, ...]


Problem = str | TenantProblem


class PartitionStatus(Struct):
    """How far in the journal each kind of work has come.

    Up to `position`, reads reflect all but new text. Up to `indexed` they reflect that too. Up to `settled`,
    every turn is also evolved and every erasure purged. `texts` counts the rows indexed since the partition
    was opened, which shows that a long import is advancing. `has_model` says that its owner runs `llm`.
    `generation` names the index that the rows were written to.
    """

    partition: int
    position: int = 0
    indexed: int = 0
    purged: int = 0
    settled: int = 0
    digest: str = "0"
    problems: list[Problem] = []
    texts: int = 0
    time: float = 0.0
    indexed_by_tenant: TenantPositions | None = None
    settled_by_tenant: TenantPositions | None = None
    has_model: bool = False
    generation: str = ""

    def indexed_for(self, tenant: str | None) -> int:
        """None stands for all tenants."""
        return self.indexed_by_tenant.at(tenant) if tenant and self.indexed_by_tenant else self.indexed

    def settled_for(self, tenant: str | None) -> int:
        return self.settled_by_tenant.at(tenant) if tenant and self.settled_by_tenant else self.settled
