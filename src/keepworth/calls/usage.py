"""Tokens and cost, by bank."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import msgspec
from msgspec import Meta, Struct

from keepworth.calls import Call, Done, Limit, Offset, Route
from keepworth.calls._changes import file_document
from keepworth.schemas.api.status import Caller
from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.events import Name
from keepworth.schemas.settings.usage import PRICE
from keepworth.schemas.stored.rows import BankRow
from keepworth.schemas.stored.usage import USAGE_SHELF, RunUsage
from keepworth.streams.index import listings

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node

Price = Annotated[str, Meta(pattern=PRICE, description="Of a million tokens in and out, as 0.15,0.6.")]
_Spent = defaultdict[tuple[str, int], float]  # By role, and by 0 for the prompt or 1 for the completion.
_WRITING = "writing"


class Tokens(Struct):
    """`cost` is null if a model that was used has no price."""

    prompt: int
    completion: int
    cost: float | None


class BankUsage(Struct):
    """`writing` is what memories and lessons took, and `training` the bank's share of the trainer's calls."""

    bank: str
    writing: Tokens
    training: Tokens
    total: Tokens


class Usage(Struct):
    """`tenant` has all the tokens, also those of erased banks and of training on a public set."""

    tenant: BankUsage
    banks: list[BankUsage]
    total: int


class GetUsage(Call[Usage], kw_only=True):
    """The tokens that language models have used for one bank or for each, the largest first, and their cost.

    A price that is not given is the server's setting of that name.
    """

    route = Route("GET", "/v1/usage", "read")
    bank: Name | None = None
    limit: Limit = 100
    offset: Offset = 0
    llm_price: Price | None = None
    critic_price: Price | None = None
    answerer_price: Price | None = None

    def run(self, node: "Node", caller: Caller) -> Usage:
        tenant, prices = caller.tenant, self._prices(node)
        rows = [node.reader(tenant, self.bank).row] if self.bank else listings.banks(node.index, tenant)
        named = {bank_key(tenant, row.name).hex(): row for row in rows if row.name}
        whole, each = _spent(node, tenant, named)
        used = [_usage(named[key].name, spent, prices) for key, spent in each.items()]
        used.sort(key=lambda usage: (-usage.total.prompt - usage.total.completion, usage.bank))
        return Usage(_usage("", whole, prices), used[self.offset :][: self.limit], len(used))

    def _prices(self, node: "Node") -> dict[str, list[float]]:
        """The trainer's other models cost the same as the policy's, unless they have a price or a name."""
        settings = node.settings
        llm = self.llm_price or settings.llm_price
        given = {_WRITING: llm, "policy": llm}
        for role in ("critic", "answerer"):
            own = getattr(settings, f"{role}_url") or getattr(settings, f"{role}_model")
            price = getattr(self, f"{role}_price") or getattr(settings, f"{role}_price")
            given[role] = price or (None if own else llm)
        return {role: list(map(float, price.split(","))) for role, price in given.items() if price}


class RecordUsage(Call[Done], kw_only=True):
    """Record the tokens that a training run has used so far, in place of what it recorded before."""

    route = Route("POST", "/v1/training/usage", "admin")
    name: Name
    usage: RunUsage

    def run(self, node: "Node", caller: Caller) -> Done:
        file_document(node, caller, USAGE_SHELF, self.name, self.usage)
        return Done(True)


def _spent(node: "Node", tenant: str, banks: Mapping[str, BankRow]) -> tuple[_Spent, dict[str, _Spent]]:
    """The tenant's tokens, and those of each of these banks that has any."""
    counts: Counter[str] = Counter()
    for totals in listings.totals(node.index):
        counts.update(totals.counts if totals.tenant == tenant else {})
    whole = _written(counts["prompt_tokens"], counts["completion_tokens"])
    each = defaultdict(
        lambda: _written(0, 0),
        {key: _written(row.prompt_tokens, row.completion_tokens) for key, row in banks.items()},
    )
    for document in listings.documents(node.index, tenant, USAGE_SHELF):
        run = msgspec.convert(document.body, RunUsage)
        weight = sum(run.banks.values()) or 1
        sharing = [key for key in run.banks.keys() & banks.keys() if banks[key].erased_at < document.time]
        for spent, share in [(whole, 1.0), *((each[key], run.banks[key] / weight) for key in sharing)]:
            for role, tokens in run.tokens.items():
                spent[role, 0] += share * tokens[0]
                spent[role, 1] += share * tokens[1]
    return whole, {key: spent for key, spent in each.items() if any(spent.values())}


def _written(prompt: int, completion: int) -> _Spent:
    return defaultdict(float, {(_WRITING, 0): prompt, (_WRITING, 1): completion})


def _usage(bank: str, spent: _Spent, prices: Mapping[str, list[float]]) -> BankUsage:
    def tokens(parts: Mapping[tuple[str, int], float]) -> Tokens:
        used = [(role, side, count) for (role, side), count in parts.items() if count]
        prompt, completion = (round(sum(n for _, side, n in used if side == wanted)) for wanted in (0, 1))
        if any(role not in prices for role, _, _ in used):
            return Tokens(prompt, completion, None)
        return Tokens(prompt, completion, sum(n * prices[role][side] for role, side, n in used) / 1e6)

    writing = {kind: count for kind, count in spent.items() if kind[0] == _WRITING}
    training = {kind: count for kind, count in spent.items() if kind[0] != _WRITING}
    return BankUsage(bank, tokens(writing), tokens(training), tokens(spent))
