"""The running success rate of each tenant and context, which intake stamps on retrievals and outcomes."""

from collections.abc import Mapping

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from keepworth.schemas.events import Outcome, Retrieval
from keepworth.schemas.limits import CONTEXTS_PER_TENANT

_WINDOW_OUTCOMES = 100
_PRIOR_OUTCOMES = 4
_SEEDED_OUTCOMES = 25
_REMEMBERED_TASKS = 100_000


class _Rate(Struct, gc=False):
    value: float
    outcomes: int = _PRIOR_OUTCOMES
    learned: bool = False

    def add(self, success: float) -> None:
        """A plain mean at first, so that it settles quickly, and then a moving one."""
        if self.outcomes < _WINDOW_OUTCOMES:
            self.outcomes += 1
        self.value += (success - self.value) / self.outcomes
        self.learned = True


class Baselines:
    """The context "" is the tenant as a whole. It stands in for any context past the limit."""

    def __init__(self) -> None:
        self._rates: dict[str, dict[str, _Rate]] = {}
        # By task, in two generations: its retrieval's context, its success, or True once both are counted.
        self._tasks: dict[int, str | float | bool] = {}
        self._older: dict[int, str | float | bool] = {}

    def seed(self, tenant: str, rates: Mapping[str, float]) -> None:
        """Take the fold's rates for the contexts that this intake has not learned. Safe to repeat."""
        for context, value in rates.items():
            rate = self._rate(tenant, context)
            if not rate.learned and context in self._rates[tenant]:
                rate.value, rate.outcomes = value, _SEEDED_OUTCOMES

    def stamp(self, event: Retrieval | Outcome) -> None:
        """A task counts once, under the context that either of its events names."""
        key = hash((event.tenant, event.bank, event.task))
        seen = self._tasks.get(key)
        if seen is None:
            seen = self._older.get(key)
        context = _opaque(event.context) or (seen if isinstance(seen, str) else "")
        rate = self._rate(event.tenant, context)
        if event.expected is None and (context or isinstance(event, Outcome)):
            event.expected = rate.value
            if isinstance(event, Outcome):
                event.pooled = seen is None and not context
        if isinstance(event, Retrieval):
            if seen is None or seen == "":
                self._remember(key, context)
            elif context and isinstance(seen, float):
                self._count_context(event.tenant, rate, seen)
                self._remember(key, True)
        elif seen is None or isinstance(seen, str):
            self._count_context(event.tenant, rate, event.success)
            self._rates[event.tenant][""].add(event.success)
            self._remember(key, True if context else float(event.success))

    def _count_context(self, tenant: str, rate: _Rate, success: float) -> None:
        if rate is not self._rates[tenant][""]:
            rate.add(success)

    def _rate(self, tenant: str, context: str) -> _Rate:
        rates = self._rates.get(tenant)
        if rates is None:
            rates = self._rates[tenant] = {"": _Rate(0.5)}
        if context not in rates and len(rates) <= CONTEXTS_PER_TENANT:
            rates[context] = _Rate(rates[""].value)
        return rates.get(context) or rates[""]

    def _remember(self, key: int, seen: str | float | bool) -> None:
        if len(self._tasks) >= _REMEMBERED_TASKS:
            self._older, self._tasks = self._tasks, {}
        self._tasks[key] = seen


def remember_rate(rates: dict[str, float], context: str | None, expected: float, success: float) -> None:
    """The fold's own moving rates. It sees both events of a task, which an intake on Kafka may not."""
    rate = rates.get("", expected)
    rates[""] = rate + (success - rate) / _WINDOW_OUTCOMES
    context = _opaque(context)
    if context and (context in rates or len(rates) <= CONTEXTS_PER_TENANT):
        rate = rates.get(context, expected)
        rates[context] = rate + (success - rate) / _SEEDED_OUTCOMES


def _opaque(context: str | None) -> str:
    """Rates belong to the tenant and outlive an erased bank, so they must not keep its words."""
    return xxh3_64_hexdigest(context.encode()) if context else ""
