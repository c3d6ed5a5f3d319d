"""Finding a record's fields, by the names that logs give them or by a path that the user named."""

import json
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from keepworth.processors.intake.spelling import first_of, plain, plain_keys
from keepworth.schemas.errors import InvalidError
from keepworth.streams.importers.options import Options
from keepworth.streams.importers.records import ParsedRecord
from keepworth.streams.importers.values import is_nothing, name_of, time_of

BANKS = ("bank", "userid", "enduserid", "enduser", "user", "safetyidentifier", "customerid", "username")
CONVERSATIONS = ("conversationid", "conversation", "sessionid", "session", "threadid", "chatid")
TIMES = ("time", "timestamp", "starttime", "createdat", "created", "createtime", "sentat", "datetime", "ts")
HISTORIES = ("messages", "conversations", "traj", "trajectory", "contents", "input")
RESPONSES = ("response", "responsebody")
# The objects inside a record that may name its user, each with the fields that prove it to be one. Without
# that proof, a reply that the model wrote as JSON could choose the bank.
_INNER: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("request", "requestbody", "body", "params", "kwargs"), HISTORIES),
    "metadata": (),
    **dict.fromkeys(RESPONSES, ("choices", "usage", "object")),
}
_MAX_SCOPES = 8
_JSON = re.compile(r'\s*(?:\[\s*)*(?:\{\s*["}]|\[\s*\]\s*$)')
_CLOCK = re.compile(r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?", re.IGNORECASE)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPES = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


class _Decoder(json.JSONDecoder):
    """Half an emoji, left by a client that cut a string, becomes the replacement character.

    It is mended while it is still an escape, since afterwards it looks like a byte that was not UTF-8.
    """

    def raw_decode(self, s: str, idx: int = 0) -> tuple[Any, int]:
        value, end = super().raw_decode(s, idx)
        first = s.find("\\", idx, end)
        if first >= 0 and _SURROGATE.search(s, first, end) and any(_ESCAPES.findall(s, idx, end)):
            mended = _ESCAPES.sub(lambda match: "\ufffd" if match[1] else match[0], s[idx:end])
            value, _ = super().raw_decode(mended)
        return value, end


# pandas writes NaN for a missing value.
DECODER = _Decoder(parse_constant=lambda _: None)


class Fields:
    """`top` has the record's own fields. They outrank those of a request, response or metadata inside it."""

    def __init__(self, record: Mapping[str, Any], options: Options) -> None:
        self.record, self.options = record, options
        self.top = plain_keys(record)
        self.scopes = [self.top]
        for scope in self.scopes:
            if len(self.scopes) < _MAX_SCOPES and not scope.keys().isdisjoint(_INNER):
                self.scopes += filter(
                    None, (_inner(scope[name], _INNER[name]) for name in _INNER if name in scope)
                )

    def find(self, names: Iterable[str]) -> Any:
        for scope in self.scopes:
            if (value := first_of(scope, names)) is not None:
                return value
        return None

    def at(self, path: str) -> Any:
        """The value at a dotted path. A name may itself hold dots, as OpenTelemetry's do."""
        value: Any = self.record
        rest = path.split(".")
        while rest:
            value = unpacked(value)
            items = dict(enumerate(value)) if isinstance(value, list) else value
            if not isinstance(items, dict):
                return None
            scope = {plain(str(name)): item for name, item in items.items()}
            size = next((n for n in range(len(rest), 1, -1) if plain("".join(rest[:n])) in scope), 1)
            value, rest = scope.get(plain("".join(rest[:size]))), rest[size:]
        return value

    def name(self, paths: str | None, usual: Iterable[str] = ()) -> str | None:
        """The id at the paths that the user named, or else in the first usual field that has one."""
        if paths:
            parts = [name_of(self.at(path)) for path in paths.split(",")]
            return "/".join(filter(None, parts)) if all(parts) else None
        for scope in self.scopes:
            for key in usual:
                if key not in scope or (scope is self.top and self.options.holds_words(key)):
                    continue
                if not isinstance(scope[key], list) and (name := name_of(scope[key])):
                    return name
        return None

    def time(self, usual: Iterable[str] = TIMES) -> datetime | None:
        if paths := self.options.time_field:
            parts = [self.at(path) for path in paths.split(",")]
            value = " ".join(str(part) for part in parts if part is not None)
        else:
            value, day = self.find(usual), self.top.get("date")
            if day and (value is None or _CLOCK.fullmatch(str(value))):
                value = f"{day} {value or ''}"
        return time_of(value, self.options.dates)

    def bank(self, usual: Iterable[str] = BANKS) -> str | None:
        return self.options.bank or self.name(self.options.bank_field, usual)

    def feedback(self) -> str | None:
        value = self.at(self.options.feedback_field) if self.options.feedback_field else None
        if is_nothing(value) or value in ([], {}):
            return None
        return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def parsed(self, shape: str, times: Iterable[str] = TIMES) -> ParsedRecord:
        """Whose the record is, and when it was made, with no turns or events yet."""
        return ParsedRecord(
            shape=shape,
            bank=self.bank(),
            conversation=self.name(self.options.conversation_field, CONVERSATIONS),
            task=self.name(self.options.task_field),
            time=self.time(times),
            feedback=self.feedback(),
        )


def unpacked(value: Any) -> Any:
    """Table cells and trace attributes hold objects as JSON text."""
    if not isinstance(value, str) or not _JSON.match(value):
        return value
    try:
        return DECODER.decode(value)
    except json.JSONDecodeError as error:
        raise InvalidError(f"A field holds JSON that is malformed or cut short ({error.msg}).") from None


def listed(value: Any) -> list[dict[str, Any]]:
    """A list of objects, each under its plain names."""
    items = unpacked(value) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise InvalidError("A field that should hold a list of objects holds something else.")
    return [plain_keys(item) for item in items]


def object_of(value: Any) -> dict[str, Any]:
    """An object's fields under their plain names; none if the value is something else."""
    return plain_keys(value) if isinstance(value := unpacked(value), dict) else {}


def _inner(value: Any, proof: tuple[str, ...]) -> dict[str, Any] | None:
    try:
        scope = object_of(value)
    except InvalidError:  # A plain-text reply may well begin like JSON.
        return None
    return scope if not proof or not scope.keys().isdisjoint(proof) else None
