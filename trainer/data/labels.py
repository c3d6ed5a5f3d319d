"""What a bank shows to be worth keeping, or not, with no reference answer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from keepworth.processors.fold.edit_rules import is_users_word
from keepworth.processors.fold.state import BankState
from keepworth.processors.text.facts import Fact
from keepworth.schemas.events import Correct, Forget, Remember
from keepworth.schemas.stored.rows import CURRENT, TurnRow
from keepworth.schemas.stored.tables import EVIDENCE, MEMORIES
from keepworth.trainer.data.episodes import Kind, conversation_of
from keepworth.trainer.data.questions import Written
from keepworth.trainer.data.repeats import repeats, says

_VERDICTS = {"preferred": False, "demoted": True, "archived": True}  # Whether the memory is unwanted.


class Moment(NamedTuple):
    """A place in a bank's history: after so many `turns`, and at this `time`."""

    turns: int
    time: datetime

    def follows(self, turn: TurnRow) -> bool:
        return turn.number < self.turns and turn.time <= self.time


class Label(Struct):
    """An episode without its history. With no `target`, it is a logged negative that has only `feedback`."""

    kind: Kind
    id: str
    moment: Moment
    query: str = ""
    target: str = ""
    evidence: list[TurnRow] = []
    unwanted: bool = False
    feedback: str = ""


def from_repeats(turns: Sequence[TurnRow]) -> Iterator[Label]:
    for opening, statement, earlier in repeats(turns):
        yield Label(
            "repeat", opening.id, Moment(opening.number, opening.time), opening.text, statement, earlier
        )


def from_edits(
    bank: BankState, turns: Sequence[TurnRow], edits: Iterable[tuple[Remember | Correct | Forget, Moment]]
) -> Iterator[Label | str]:
    """A label for each edit that still stands, or why it has none. Withdrawn words are never in one."""
    for event, moment in edits:
        memory = bank.get(MEMORIES, event.memory or event.id)
        if isinstance(event, Forget):
            if memory and memory.status == "forgotten" and memory.sources:
                feedback = f"A person had to forget a memory that the writer kept under {memory.section}."
                yield Label("forget", event.id, moment, feedback=feedback)
            continue
        if not memory or memory.withdrawn or memory.given_by != event.id:
            continue
        kind: Kind = "correct" if isinstance(event, Correct) else "remember"
        might = Fact(memory.text).may_be_in
        past = (turn for turn in turns if turn.role == "user" and moment.follows(turn))
        if evidence := [turn for turn in past if might(turn.text) and says(turn.text, memory.text)]:
            yield Label(kind, event.id, moment, memory.text, memory.text, evidence)
        elif kind == "correct":
            yield Label(kind, event.id, moment, feedback=f"A person corrected a memory to: {memory.text}")
        else:
            yield "a remembered text that no user had said"


def from_verdicts(
    bank: BankState, turns: Sequence[TurnRow], served: Mapping[str, tuple[str, Moment]]
) -> Iterator[Label]:
    """Memories that outcomes or people have judged. `served` has the latest query that each was given for."""
    by_id = {turn.id: turn for turn in turns}
    for evidence in bank.scan(EVIDENCE):
        unwanted = False if evidence.pinned else _VERDICTS.get(evidence.standing)
        if (
            unwanted is None
            or not (memory := bank.get(MEMORIES, evidence.id))
            or memory.status not in CURRENT
        ):
            continue
        if sources := [by_id[name] for name in memory.sources if name in by_id]:
            said = Moment(max(turn.number for turn in sources) + 1, max(turn.time for turn in sources))
            query, moment = served.get(memory.id, (memory.text, said))
            yield Label("verdict", memory.id, moment, query, memory.text, sources, unwanted)


def from_questions(turns: Sequence[TurnRow], written: Mapping[str, Written]) -> Iterator[Label | str]:
    """Each is asked when its turn's conversation has ended, since a later one might outdate the answer."""
    ends: dict[str, Moment] = {}
    for turn in turns:
        before = ends.get(conversation_of(turn), Moment(0, turn.time))
        ends[conversation_of(turn)] = Moment(turn.number + 1, max(before.time, turn.time))
    for turn in {turn.text: turn for turn in turns if is_users_word(turn) and turn.text in written}.values():
        asked, end = written[turn.text], ends[conversation_of(turn)]
        yield asked.flaw(turn.text) or Label("question", turn.id, end, asked.question, asked.answer, [turn])
