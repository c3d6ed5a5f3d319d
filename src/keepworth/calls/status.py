"""The state of the whole: status and flush."""

import time
from collections import Counter
from collections.abc import Iterator
from heapq import nlargest
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from keepworth.calls import Call, Route
from keepworth.schemas.api.status import Caller, Scope
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.stored.api_keys import KEYRING_TENANT
from keepworth.schemas.stored.restores import UNFINISHED
from keepworth.streams.index import listings
from keepworth.streams.tables.replay import joined_digest

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node

REUSE_SHOWN_S, REUSES_SHOWN = 86_400, 3


class Status(Struct, kw_only=True):
    """`lag` counts journal records that reads do not reflect yet. `counts` has every running total."""

    digest: str
    banks: int
    memories: int
    turns: int
    retrievals: int
    outcomes: int
    pending_turns: int
    dead_letters: int
    lag: int
    partitions: int
    problems: list[str]
    counts: dict[str, int]


class Flushed(Struct):
    """`progress` changes whenever the work that the barrier waits for advances."""

    barrier: list[int]
    done: bool
    progress: int
    status: Status


class Identity(Struct):
    """`tenants` are those that the caller can act for."""

    tenant: str
    scope: Scope
    tenants: list[str]


class GetCaller(Call[Identity], kw_only=True):
    """Who the server takes this request to be from."""

    route = Route("GET", "/v1/caller", "read")

    def run(self, node: "Node", caller: Caller) -> Identity:
        others = (
            {totals.tenant for totals in listings.totals(node.unchecked_index)}
            if caller.may("operator")
            else set()
        )
        return Identity(caller.tenant, caller.scope, sorted({caller.tenant, *others} - {KEYRING_TENANT}))


class GetStatus(Call[Status], kw_only=True):
    """Counts for the tenant, anything that is holding its work up, and the whole store's digest."""

    route = Route("GET", "/v1/status", "read")

    def run(self, node: "Node", caller: Caller) -> Status:
        statuses = node.progress.statuses()
        counts: Counter[str] = Counter()
        reusing: set[str] = set()
        for totals in listings.totals(node.unchecked_index):
            if caller.named in (None, totals.tenant):
                counts.update(totals.counts)
                reusing |= {totals.tenant} if totals.counts.get("reused_task_events") else set()
        problems = node.progress.problems(statuses, caller.named)
        problems.update(_reused_tasks(node, reusing))
        if listings.unfinished_restore(node.unchecked_index, caller.tenant):
            problems.add(UNFINISHED)
        if unattended := node.progress.unattended(statuses):
            problems.add(f"No worker is reporting on partitions {', '.join(map(str, unattended))}.")
        return Status(
            digest=joined_digest(status.digest for status in statuses),
            banks=counts["banks"],
            memories=counts["memories"],
            turns=counts["turns"] - counts["erased_turns"],
            retrievals=counts["retrievals"] - counts["erased_retrievals"],
            outcomes=counts["outcomes"] - counts["erased_outcomes"],
            pending_turns=counts["pending_turns"],
            dead_letters=counts["dead_letters"],
            lag=node.progress.unjournaled() + node.progress.unindexed(statuses, caller.named),
            partitions=len(statuses),
            problems=sorted(problems),
            counts=dict(sorted(counts.items())),
        )


class Flush(Call[Flushed], kw_only=True):
    """Wait until all that was sent is folded, evolved and indexed. Until `done`, resend `barrier`."""

    route = Route("POST", "/v1/flush", "write")
    barrier: list[int] | None = None
    wait_s: Annotated[float, Meta(ge=0, le=60)] = 10

    def run(self, node: "Node", caller: Caller) -> Flushed:
        node.intake.activate()
        # What is relayed lands past the barrier, so a second one follows it, marked by a last item of 0.
        given = self.barrier or []
        second = given[-1:] == [0]
        barrier, waiting = node.progress.barrier(given[:-1] if second else given, self.wait_s)
        if waiting:
            return Flushed(barrier, False, -waiting, GetStatus().run(node, caller))
        if len(barrier) != node.journal.partitions:
            raise InvalidError("That barrier is not one that this journal gave out.")
        # Only an operator can have sent for several tenants. Anyone else need not wait for the others.
        tenant = None if caller.may("operator") else caller.tenant
        done = node.progress.wait(
            lambda statuses: all(s.settled_for(tenant) >= barrier[s.partition] for s in statuses), self.wait_s
        )
        relays = (
            done
            and not second
            and any(t.counts.get("relayed") for t in listings.totals(node.unchecked_index))
        )
        if relays:
            return Flush(barrier=[*node.journal.barrier(), 0], wait_s=self.wait_s).run(node, caller)
        progress = sum(
            s.settled + min(s.position, end) + (s.texts if s.indexed < end else 0)
            for s, end in zip(node.progress.statuses(), barrier, strict=True)
        )
        status = GetStatus().run(node, caller if done else Caller(tenant, caller.scope))
        return Flushed(barrier + [0] * second, done, progress + status.counts.get("rounds", 0), status)


def _reused_tasks(node: "Node", tenants: set[str]) -> Iterator[str]:
    rows = (row for tenant in tenants for row in listings.reused_tasks(node.unchecked_index, tenant))
    for row in nlargest(REUSES_SHOWN, rows, key=lambda row: row.received):
        if time.time() - row.received < REUSE_SHOWN_S:
            yield (
                f"The task id {row.task!r} of the bank {row.bank!r} has had {row.outcomes:,} outcomes. "
                "Only the last counts, for all that was recalled under it, so give each task its own id."
            )
