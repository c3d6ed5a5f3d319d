"""One bank's journal, folded again in memory, and the episodes and demonstrations that it holds."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, zip_longest

from msgspec.structs import replace

from keepworth.processors.fold import edit_rules
from keepworth.processors.fold.dispatch import fold, fold_task_event
from keepworth.processors.fold.state import State
from keepworth.processors.policy.chunks import readable
from keepworth.processors.policy.llm.round import earlier_turns
from keepworth.processors.text.inserted import as_said
from keepworth.processors.text.words import content_words
from keepworth.schemas.events import DELETED, Correct, Event, Evolved, Forget, Outcome, Remember, Retrieval
from keepworth.schemas.settings.training import TrainingSettings
from keepworth.schemas.stored.rows import CURRENT, TurnRow
from keepworth.schemas.stored.tables import MEMORIES, TURNS
from keepworth.streams.models.embedder import Embedder
from keepworth.trainer.data import labels
from keepworth.trainer.data.episodes import Demonstration, Episode, history
from keepworth.trainer.data.labels import Label, Moment
from keepworth.trainer.data.questions import Written
from keepworth.trainer.evaluation.cases import Question

MIN_BANK_LIMIT = 20  # The episodes that a bank may give, however many banks share the run.
OVER_BANK_LIMIT = "over the limit for one bank"
_MAX_EVIDENCE = 3  # A target that more turns have, such as "yes", points at none of them.


class ReplayedBank:
    """The whole journal is folded first, so that what was forgotten after a task leaves its episode too."""

    def __init__(
        self,
        tenant: str,
        key: bytes,
        events: Iterable[Event],
        settings: TrainingSettings,
        room: int = MIN_BANK_LIMIT,
    ) -> None:
        self.unusable: Counter[str] = Counter()
        self._settings, self._room = settings, room
        self._bank = State(settings).bank(tenant, key)
        self._asked: dict[str, tuple[Retrieval, int]] = {}
        self._outcomes: dict[str, Outcome] = {}
        self._rounds: deque[Demonstration] = deque(maxlen=room)
        self._edits: list[tuple[Remember | Correct | Forget, Moment]] = []
        self._unjoined: dict[str, Outcome] = {}
        for event in events:
            self._apply(event)
        self._turns = sorted(self._bank.scan(TURNS), key=lambda turn: turn.number)
        self._said = [*filter(readable, map(as_said, self._turns))]
        self._forgotten = self._forgotten_words()

    def episodes(
        self, embedder: Embedder, questions: Mapping[str, Written] | None = None, share: int | None = None
    ) -> Iterator[Episode]:
        """Tasks come first, and then the other kinds in turn, each with its latest first.

        Those stop at the bank's `share` of the run, so that they cannot crowd out other banks' tasks.
        """
        room, for_tasks = self._room, max(0, self._room - (share or self._room))
        if waiting := len(self._asked.keys() - self._outcomes.keys()):
            self.unusable["no outcome"] += waiting
        if unjoined := len(self._unjoined.keys() - self._outcomes.keys()):
            self.unusable["no retrieval"] += unjoined
        outcomes = sorted(self._outcomes.values(), key=lambda outcome: outcome.time, reverse=True)
        for source in chain(outcomes, self._labels(questions or {})):
            found: Episode | str
            if isinstance(source, str):
                found = source
            elif room <= (for_tasks if isinstance(source, Label) else 0):
                found = OVER_BANK_LIMIT
            elif isinstance(source, Label):
                found = self._labelled(source, embedder)
            else:
                found = self._episode(source, embedder)
            if isinstance(found, str):
                self.unusable[found] += 1
            else:
                room -= 1
                yield found

    def askable(self) -> list[str]:
        """The texts that a model might ask about, spread evenly over the bank's history."""
        texts = list(dict.fromkeys(turn.text for turn in self._said if edit_rules.is_users_word(turn)))
        count = min(len(texts), self._room)
        return [texts[at * len(texts) // count] for at in range(count)]

    def demonstrations(self) -> Iterator[Demonstration]:
        withdrawn = {m.version_of or m.id for m in self._bank.scan(MEMORIES) if m.withdrawn}
        for shown in self._rounds:
            turns, written = [*shown.chunk, *shown.earlier], " ".join(edit.text for edit in shown.edits)
            hidden = any(turn.withdrawn for turn in turns) or any(m.id in withdrawn for m in shown.view)
            if not hidden and DELETED not in written and not self._forgotten & content_words(written):
                yield shown

    def _apply(self, event: Event) -> None:
        if isinstance(event, Retrieval | Outcome):
            self._note(event)
            return
        if isinstance(event, Evolved):
            event = replace(event, epoch=0)  # The events start after the bank's last erasure.
            self._demonstrate(event)
        elif isinstance(event, Remember | Correct | Forget):
            self._edits.append((event, Moment(self._bank.row.turns, event.time)))
        fold(self._bank.state, event)

    def _note(self, event: Retrieval | Outcome) -> None:
        task, counts = fold_task_event(self._bank.state, event)
        if isinstance(event, Retrieval):
            if event.task not in self._asked or not self._asked[event.task][0].query:
                self._asked[event.task] = event, self._bank.row.turns
        elif counts:
            self._unjoined[event.task] = event
        if task and task.result and task.shares is not None and event.task in self._unjoined:
            self._outcomes[event.task] = self._unjoined.pop(event.task)

    def _demonstrate(self, event: Evolved) -> None:
        """The memories are copied as the policy saw them. The turns are not, so that a later hiding shows."""
        if event.round != self._bank.row.rounds or event.skipped:
            return
        turns = {name: t for name in event.turns if (t := self._bank.get(TURNS, name)) and readable(t)}
        view = {name: replace(m) for name in event.shown if (m := self._bank.get(MEMORIES, name))}
        view = {name: memory for name, memory in view.items() if memory.status in CURRENT}
        edits = [replace(edit, memories=[]) if edit.op == "add" else edit for edit in event.edits]
        accepted = [edit for edit in edits if not edit_rules.violation(edit, turns, view)]
        if turns:
            chunk = [*turns.values()]
            earlier = earlier_turns(chunk, partial(self._bank.get, TURNS))
            self._rounds.append(
                Demonstration(self._bank.key.hex(), chunk, [*view.values()], accepted, earlier, event.release)
            )

    def _labels(self, questions: Mapping[str, Written]) -> Iterator[Label | str]:
        served = {
            item.id: (retrieval.query, Moment(known, retrieval.time))
            for retrieval, known in self._asked.values()
            if retrieval.query and retrieval.query != DELETED
            for item in retrieval.memories
        }
        kinds: list[list[Label | str]] = [
            [*labels.from_edits(self._bank, self._said, self._edits)],
            [*labels.from_verdicts(self._bank, self._said, served)],
            [*labels.from_repeats(self._said)],
            [*labels.from_questions(self._said, questions)],
        ]
        return (each for row in zip_longest(*map(reversed, kinds)) for each in row if each)

    def _labelled(self, label: Label, embedder: Embedder) -> Episode | str:
        if self._forgotten & content_words(f"{label.query} {label.target}"):
            return "touches forgotten content"
        evidence, turns = [*filter(label.moment.follows, label.evidence)], []
        if label.target:
            if not evidence:
                return "no turn before the retrieval"
            near = history(filter(label.moment.follows, self._said), label.query, self._settings, embedder)
            turns = [turn for _, turn in sorted({t.number: t for t in (*near, *evidence)}.items())]
        question = Question(label.id, "", label.query, label.target, len(turns), evidence=_ids(evidence))
        episode = Episode(self._bank.key.hex(), label.moment.time, turns, question, label.feedback)
        return replace(episode, kind=label.kind, unwanted=label.unwanted)

    def _episode(self, outcome: Outcome, embedder: Embedder) -> Episode | str:
        """The task's episode, or why it has none."""
        retrieval, known = self._asked[outcome.task]
        if not (query := (retrieval.query or "").strip()):
            return "no query"
        succeeded, response = outcome.success >= 0.5, outcome.response or ""
        target = (outcome.reference or (response if succeeded else "")).strip()
        if succeeded and not target:
            return "a success with no reference or response"
        feedback = outcome.feedback or ""
        if self._forgotten & content_words(" ".join((query, target, response, feedback))):
            return "touches forgotten content"
        past = (turn for turn in self._turns[:known] if turn.time <= retrieval.time)
        if not (turns := history(past, query, self._settings, embedder)):
            return "no turn before the retrieval"
        question = Question(
            outcome.task, outcome.context or retrieval.context or "", query, target, len(turns)
        )
        if wanted := content_words(target):
            stating = [turn for turn in turns if turn.role == "user" and wanted <= content_words(turn.text)]
            question.evidence = _ids(stating) if len(stating) <= _MAX_EVIDENCE else []
        episode = Episode(self._bank.key.hex(), retrieval.time, turns, question, feedback)
        return episode if target else replace(episode, response=response, recalled=self._texts(retrieval))

    def _texts(self, retrieval: Retrieval) -> list[str]:
        memories = (self._bank.get(MEMORIES, item.id) for item in retrieval.memories)
        return [memory.text for memory in memories if memory and not memory.withdrawn]

    def _forgotten_words(self) -> frozenset[str]:
        """The words that only hidden turns and withdrawn memories hold."""
        gone = [turn.text for turn in self._turns if turn.hidden and not turn.removed]
        gone += [m.text for m in self._bank.scan(MEMORIES) if m.withdrawn and m.status != "deleted"]
        if not gone:
            return frozenset()
        kept = (content_words(turn.text) for turn in self._turns if readable(turn))
        return content_words(" ".join(gone)).difference(*kept)


def _ids(turns: list[TurnRow]) -> list[list[str]]:
    """As the evidence of a question that needs one fact."""
    return [[turn.id for turn in turns]] if turns else []
