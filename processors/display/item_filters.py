"""Filters on an item's value, and patterns of namespaces, as LangGraph's stores mean them."""

from collections.abc import Callable, Mapping, Sequence
from operator import eq, ge, gt, le, lt, ne
from typing import Any

from keepworth.schemas.errors import InvalidError

Test = Callable[[Any], bool]
_EQUALITIES = {"$eq": eq, "$ne": ne}
_ORDERS = {"$gt": gt, "$gte": ge, "$lt": lt, "$lte": le}


def value_test(wanted: Mapping[str, Any]) -> Test:
    """Whether an object has all that is wanted. A key that it lacks counts as null."""
    tests = {key: _test(condition) for key, condition in wanted.items()}
    return lambda value: isinstance(value, dict) and all(test(value.get(key)) for key, test in tests.items())


def starts_like(namespace: Sequence[str], pattern: Sequence[str]) -> bool:
    """`*` stands for any one label."""
    pairs = zip(namespace, pattern, strict=False)
    return len(namespace) >= len(pattern) and all(wanted in ("*", label) for label, wanted in pairs)


def _test(condition: Any) -> Test:
    if isinstance(condition, list):
        items = list(map(_test, condition))
        return lambda value: (
            isinstance(value, list)
            and len(value) == len(items)
            and all(test(item) for test, item in zip(items, value, strict=True))
        )
    if not isinstance(condition, dict):
        return _operator("$eq", condition)
    if not any(key.startswith("$") for key in condition):
        return value_test(condition)
    tests = [_operator(name, operand) for name, operand in condition.items()]
    return lambda value: all(test(value) for test in tests)


def _operator(name: str, operand: Any) -> Test:
    if name in _EQUALITIES:
        return lambda value: bool(_EQUALITIES[name](value, operand))
    if name not in _ORDERS:
        raise InvalidError(f"A filter takes {', '.join([*_EQUALITIES, *_ORDERS])}; got {name[:40]!r}.")
    compare, bound = _ORDERS[name], _number(operand)
    if bound is not None:
        return lambda value: (number := _number(value)) is not None and compare(number, bound)
    if not isinstance(operand, str):
        raise InvalidError(f"{name} takes a number, or text such as an ISO date.")
    return lambda value: isinstance(value, str) and compare(value, operand)


def _number(value: Any) -> float | None:
    """Text such as "4.5" is compared as the number that it spells."""
    try:
        return value if isinstance(value, int) else float(value)
    except (TypeError, ValueError):
        return None
