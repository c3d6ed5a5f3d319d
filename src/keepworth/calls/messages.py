"""Chat messages, for callers that have no SDK to make turns of them."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec import Meta, Struct
from xxhash import xxh3_128_hexdigest

from keepworth.calls import Call, Route
from keepworth.processors.intake.messages import turn_events
from keepworth.processors.intake.nesting import require_shallow
from keepworth.schemas import limits
from keepworth.schemas.api.status import Caller
from keepworth.schemas.events import Label, Metadata, Name

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node

Message = str | dict[str, Any]


class Added(Struct):
    """The ids of the spoken turns, which are durable."""

    ids: list[str]


class AddMessages(Call[Added], kw_only=True):
    """Log what is new: a string, or OpenAI or Anthropic messages or replies. It is the SDK's `add`.

    `speaker` names the user. With a `task`, tool calls and results are kept too. A request that repeats an
    `event_id` counts once.
    """

    route = Route("POST", "/v1/banks/{bank}/messages", "write")
    bank: Name
    messages: Message | Annotated[list[Message], Meta(max_length=limits.BATCH_EVENTS)]
    conversation: Label | None = None
    speaker: Label | None = None
    time: datetime | None = None
    task: Name | None = None
    metadata: Metadata | None = None
    event_id: Name | None = None

    def run(self, node: "Node", caller: Caller) -> Added:
        require_shallow(msgspec.json.encode(self.messages))
        shared = {name: getattr(self, name) for name in ("bank", "conversation", "time", "task", "metadata")}
        turns = turn_events(self.messages, self.speaker, **shared)
        for number, turn in enumerate(turns if self.event_id else ()):
            turn["id"], turn["new_id"] = xxh3_128_hexdigest(f"{self.event_id} {number}".encode()), False
        node.intake.send(list(map(msgspec.json.encode, turns)), caller).require_accepted()
        return Added([turn["id"] for turn in turns if turn["role"] != "tool"])
