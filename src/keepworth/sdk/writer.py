"""The calls that only write events, shared by a connected bank and a Kafka producer's."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any

from keepworth.processors.intake.messages import Messages, turn_events
from keepworth.schemas.api.status import Receipt
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.events import Metadata
from keepworth.sdk.encoding import ForeignMemory, given, retrieved

Send = Callable[[Iterable[Mapping[str, Any]]], Receipt]


class BankWriter:
    """Every call is durable on return, and none waits for a model."""

    def __init__(self, name: str, send: Send) -> None:
        if not isinstance(name, str) or not name:
            raise InvalidError(f"A bank's name is a string that is not empty; got {name!r}.")
        self.name = name
        self._send = send

    def add(
        self,
        messages: Messages,
        *,
        conversation: str | None = None,
        speaker: str | None = None,
        time: datetime | str | None = None,
        task: str | None = None,
        metadata: Metadata | None = None,
    ) -> list[str]:
        """Log what is new: a string, or OpenAI or Anthropic messages or replies. Returns the turns' ids.

        Memories inherit their turns' `metadata`. Deleting a turn deletes its `task`'s query and feedback.
        With a `task`, tool calls and results are kept too. They are never recalled, and return no ids.
        """
        shared = {"conversation": conversation, "time": time, "task": task, "metadata": metadata}
        events = turn_events(messages, speaker, bank=self.name, **shared)
        self._write(events)
        return [event["id"] for event in events if event["role"] != "tool"]

    def retrieval(
        self,
        task: str,
        memories: Iterable[ForeignMemory],
        *,
        query: str | None = None,
        context: str | None = None,
    ) -> None:
        """Log what another store gave a task, as ids or as `{"id": ..., "score": ...}`."""
        if isinstance(memories, str | Mapping):
            raise InvalidError("`retrieval` takes a list of memories; put a single one in a list.")
        items = list(map(retrieved, memories))
        self._write(
            [given(type="retrieval", bank=self.name, task=task, memories=items, query=query, context=context)]
        )

    def outcome(
        self,
        task: str,
        success: bool | float,
        *,
        context: str | None = None,
        weight: float | None = None,
        dimensions: Mapping[str, bool | float] | None = None,
        response: str | None = None,
        reference: str | None = None,
        feedback: str | None = None,
        teach: str | None = None,
        tentative: bool = False,
    ) -> None:
        """Say how a task went. A later outcome for the same task replaces this one.

        `teach` names a playbook that may learn a lesson from the task. The `feedback` is then your word, and
        is served to everyone, unless it is `tentative`: a user's or a model's, which needs confirming.
        """
        extras = given(context=context, weight=weight, dimensions=dimensions)
        extras |= given(response=response, reference=reference, feedback=feedback)
        extras |= given(teach=teach, tentative=tentative or None)
        self._write([{"type": "outcome", "bank": self.name, "task": task, "success": success, **extras}])

    def remember(
        self,
        text: str,
        *,
        section: str | None = None,
        id: str | None = None,
        metadata: Metadata | None = None,
        expires: datetime | str | None = None,
        version: int | None = None,
    ) -> str:
        """Store a ready-made memory, without the policy, or update the one with this `id`. Returns the id.

        An update keeps the section and metadata unless they are given, but not the expiry.
        """
        return self._remember(
            text, given(section=section, id=id or None, metadata=metadata, expires=expires, version=version)
        )

    def _remember(self, text: str, options: dict[str, Any]) -> str:
        raise InvalidError("Kafka's public topics take no memories; to remember, use `keepworth.connect`.")

    def _write(self, events: list[dict[str, Any]]) -> None:
        self._send(events).require_accepted()
