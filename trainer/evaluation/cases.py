"""The shape that every public set is read into."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from keepworth.schemas.events import Role, Turn

START = datetime(2025, 1, 1, tzinfo=UTC)


class Question(Struct):
    """Asked once the first `after` turns are known. With `options`, `answer` is one of them.

    Each item of `evidence` is one fact that the answer needs, as the ids of the turns that state it.
    """

    id: str
    category: str
    text: str
    answer: str
    after: int
    options: list[str] = []
    evidence: list[list[str]] = []

    @property
    def evidence_turns(self) -> set[str]:
        return {name for fact in self.evidence for name in fact}


class History(Struct):
    """One bank's turns, and the questions about them. Histories of one `group` share a person or a topic."""

    id: str
    group: str
    turns: list[Turn]
    questions: list[Question]


def numbered_turns(messages: Iterable[tuple[Role, str]]) -> list[Turn]:
    """For a set without ids or dates: a minute apart, with a new conversation at each system message."""
    turns: list[Turn] = []
    conversation = 0
    for number, (role, text) in enumerate(messages):
        conversation += role == "system"
        time = START + timedelta(minutes=number)
        turns.append(Turn(id=f"t{number}", time=time, role=role, text=text, conversation=str(conversation)))
    return turns
