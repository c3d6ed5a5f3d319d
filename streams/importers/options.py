"""What the user says about a log, where the log does not say it itself."""

import operator
import re
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct

from keepworth.processors.intake.messages import ROLES
from keepworth.processors.intake.spelling import plain
from keepworth.schemas.errors import InvalidError
from keepworth.streams.importers.records import NeedsFlagError
from keepworth.streams.importers.values import number_of

_RULE = re.compile(r"([^<>=]+)(?:(<=|>=|<|>|==?)(.+))?")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Options(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A field is a dotted path. Where several are joined by commas, their values together make the name."""

    bank: str | None = None
    default_bank: str | None = None
    bank_field: str | None = None
    conversation_field: str | None = None
    time_field: str | None = None
    task_field: str | None = None
    context_field: str | None = None
    success_field: str | None = None
    feedback_field: str | None = None
    teach: str | None = None
    messages_field: str | None = None
    role_field: str | None = None
    text_field: str | None = None
    roles: str | None = None
    dates: Literal["day-first", "month-first"] | None = None

    def __post_init__(self) -> None:
        if "" in (self.bank, self.default_bank, self.teach):
            raise InvalidError("A bank's name cannot be empty.")
        if self.bank and self.bank_field:
            raise InvalidError("Give --bank or --bank-field, not both.")
        _ = self.success, self.role_names  # A mistake in these shows before anything is read.

    @property
    def success(self) -> "Success | None":
        return _success(self.success_field) if self.success_field else None

    @property
    def role_names(self) -> dict[str, str]:
        return _roles(self.roles) if self.roles else ROLES

    def holds_words(self, key: str) -> bool:
        """Whether a flag names this field as what was said. Then it is no id, though it is called `user`."""
        paths = self.messages_field or self.text_field
        return paths is not None and key in map(plain, paths.split(","))


class Success(Struct, frozen=True):
    """A field or score, and what counts as success in it. A scale is never guessed."""

    name: str
    comparison: str = ""
    bounds: tuple[float, ...] = ()
    labels: frozenset[str] = frozenset()

    def judge(self, value: Any, label: str | None = None) -> float:
        """Success from 0 to 1. `label` is the score's name for its value, if it has one."""
        if self.labels:
            return float(any(_label(form) in self.labels for form in (value, label) if form is not None))
        number = number_of(value)
        if number is not None and self.comparison:
            return float(_COMPARISONS[self.comparison](number, self.bounds[0]))
        worst, best = self.bounds if len(self.bounds) == 2 else (0, 1)
        if number is not None and 0 <= (share := (number - worst) / (best - worst)) <= 1:
            return abs(share)  # Not -0.0, which a scale such as 5..1 gives.
        shown, name = repr(label if value is None else value)[:40], self.name
        raise NeedsFlagError(
            f"`{name}` is {shown}, not a number from {worst:g} to {best:g}; say what counts as success, "
            f"as in --success '{name}>=4', '{name}=1..5' or '{name}=good,great'."
        )


@lru_cache
def _success(rule: str) -> Success:
    if match := _RULE.fullmatch(rule.strip()):
        name, comparison, rest = match[1].strip(), match[2], match[3]
        if not comparison:
            return Success(name)
        if comparison[0] == "=" and ".." not in rest:
            return Success(name, labels=frozenset(map(_label, rest.split(","))))
        bounds = tuple(number for part in rest.split("..") if (number := number_of(part)) is not None)
        if len(bounds) == len(set(bounds)) == rest.count("..") + 1 == (2 if comparison[0] == "=" else 1):
            return Success(name, "" if comparison[0] == "=" else comparison, bounds)
    raise InvalidError(f"--success takes NAME, 'NAME>=4', 'NAME=1..5' or 'NAME=good,great'; got {rule!r}.")


def _label(value: Any) -> str:
    number = number_of(value)
    return str(value).strip().casefold() if number is None else repr(number)


@lru_cache
def _roles(pairs: str) -> dict[str, str]:
    roles = dict(ROLES)
    for pair in pairs.split(","):
        name, _, role = map(str.strip, pair.rpartition("="))
        if not name or role not in ROLES.values():
            raise InvalidError(f"--roles takes NAME=user, assistant, system or tool; got {pair!r}.")
        roles[name if name == "*" else plain(name)] = role
    return roles
