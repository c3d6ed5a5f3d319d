"""Obeys users' requests to forget, around either policy."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from keepworth.processors.fold.edit_rules import DESTRUCTIVE_OPS
from keepworth.processors.policy.chunks import Proposal
from keepworth.processors.policy.extractive.conversation import said_before
from keepworth.processors.policy.extractive.forgetting import Request, find_request, was_announced
from keepworth.processors.policy.extractive.scoring import expect_turns
from keepworth.processors.policy.extractive.targets import Candidate, targets
from keepworth.processors.policy.extractive.wording import wording
from keepworth.processors.text.keywords import query_terms
from keepworth.schemas.events import Edit
from keepworth.schemas.stored.rows import CURRENT, Memory, TurnRow
from keepworth.schemas.stored.tables import MEMORIES, TURNS
from keepworth.streams.index import layout
from keepworth.streams.index.bank_reader import BankReader
from keepworth.streams.index.base import Index, Search, Sparse
from keepworth.streams.models.embedder import Embedder
from keepworth.streams.models.writer import load_classifier
from keepworth.streams.policies.base import ModelCall, Policy, Round

_SEARCHED, _LATEST, _SHARING_A_WORD = 20, 30, 30


Said = TypeVar("Said", bound=Memory | TurnRow)


class _Pool(NamedTuple):
    """What a request could mean. `recent` names the speaker's turns just before it."""

    request: Request
    memories: list[Memory]
    turns: list[TurnRow]
    recent: list[str]


class ForgettingPolicy:
    """The policy never sees a request, nor a turn that is not to be kept, so neither can become a memory.

    What a request refers to is chosen once the policy has answered, since it may have just been written.
    """

    def __init__(self, policy: Policy, index: Index, embedder: Embedder) -> None:
        self._policy, self._index, self._embedder = policy, index, embedder

    def propose(self, round: Round) -> Proposal | ModelCall:
        classifier = load_classifier()
        expect_turns((turn.text for turn in round.turns if turn.role == "user" or turn.speaker), classifier)
        requests = {turn.id: found for turn in round.turns if (found := find_request(turn, classifier))}
        hidden = {turn.id: "" for turn in round.turns if was_announced(turn, round.turn, classifier)}
        hidden |= {name: request.rest for name, request in requests.items()}
        if not hidden:
            return self._policy.propose(round)
        shown = list(_without(round.turns, hidden))
        pools = [self._pool(round, each) for each in requests.values() if each.looks_back]
        finish = partial(_obey, list(hidden), pools)
        answer = self._policy.propose(replace(round, turns=shown)) if shown else Proposal([], [], "")
        return (lambda: (given := answer()) and finish(given)) if callable(answer) else finish(answer)

    def close(self) -> None:
        self._policy.close()

    def _pool(self, round: Round, request: Request) -> _Pool:
        """Only what the same speaker said earlier, and never a pinned memory."""
        reader, asked = BankReader(self._index, round.bank.tenant, round.key), request.turn
        groups, terms = layout.search_groups(round.key, reader.row.epoch), query_terms(request.text)
        vector = self._embedder.embed([request.text])[0]
        searches = [Search(vector, each, _SEARCHED) for each in (groups.memories, groups.user[:1])]
        if terms:
            searches.append(Search(Sparse([*terms], [*terms.values()]), groups.user[:1], _SEARCHED))
        near_memories, *found = reader.index.search(searches)
        near_turns = [hit for hits in found for hit in hits]
        near = {memory.id for memory in reader.at(MEMORIES, dict(near_memories)).values()}
        names = [turn.id for turn in reader.at(TURNS, dict(near_turns)).values()]
        recent = list(said_before(asked, round.turn))
        turns = [*recent, *filter(None, map(round.turn, names)), *reversed(round.turns)]
        turns = [each for each in turns if each.role == "user" and not each.withdrawn]
        memories = [each for each in round.memories() if each.status in CURRENT and each.time <= asked.time]
        near |= {name for turn in turns for name in turn.memories}
        memories = [each for each in memories if each.speaker == asked.speaker]
        memories.sort(key=lambda each: each.confirmed, reverse=True)
        earlier = {t.id: t for t in turns if t.speaker == asked.speaker and _is_before(t, asked)}
        unpinned = [each for each in _likeliest(request, memories, near) if not round.is_pinned(each.id)]
        open_to_it = {each.id for each in unpinned}
        said = _likeliest(
            request, [t for t in earlier.values() if open_to_it.issuperset(t.memories)], set(names)
        )
        return _Pool(request, unpinned, said, [turn.id for turn in recent])


def _without(turns: Sequence[TurnRow], hidden: dict[str, str]) -> Iterator[TurnRow]:
    """A hidden turn leaves only the rest that it may have, and the assistant's reply to it goes too."""
    for turn in turns:
        if hidden.get(turn.id):
            yield replace(turn, text=hidden[turn.id])
        elif turn.id not in hidden and not (turn.role == "assistant" and turn.previous in hidden):
            yield turn


def _is_before(turn: TurnRow, other: TurnRow) -> bool:
    return (turn.time, turn.number) < (other.time, other.number)


def _likeliest(request: Request, rows: list[Said], near: set[str]) -> list[Said]:
    """Bounds how many texts are encoded."""
    stems, rest = wording(request.text).stems, rows[_LATEST:]
    sharing = islice(
        (row for row in rest if row.id not in near and wording(row.text).stems & stems), _SHARING_A_WORD
    )
    return [*rows[:_LATEST], *(row for row in rest if row.id in near), *sharing]


def _obey(hidden: list[str], pools: list[_Pool], proposal: Proposal) -> Proposal:
    """It reads no store, since it may run after a model's call."""
    proposal.hidden += hidden
    for pool in pools:
        for target in targets(pool.request, _candidates(pool, proposal), pool.recent, load_classifier()):
            if target.is_memory:
                proposal.edits.append(Edit("forget", memories=[target.id], turns=[pool.request.turn.id]))
                proposal.shown.append(target.id)
            else:
                proposal.hidden.append(target.id)
    return proposal


def _candidates(pool: _Pool, proposal: Proposal) -> list[Candidate]:
    """A turn is one too, since the secret may be in a part of it that gave no memory."""
    turns = {turn.id: turn for turn in pool.turns if turn.id not in proposal.hidden}
    memories = {each.id: Candidate(each.id, each.text, [*each.sources], True) for each in pool.memories}
    for edit in proposal.edits:
        if edit.text and edit.id and turns.keys() & edit.turns:
            memories.setdefault(edit.id, Candidate(edit.id, edit.text, [], True)).turns.extend(edit.turns)
        for name in edit.memories if edit.op in DESTRUCTIVE_OPS else ():
            memories.pop(name, None)
    kept_whole = {(name, each.text) for each in memories.values() for name in each.turns}
    others = (turn for turn in turns.values() if (turn.id, turn.text) not in kept_whole)
    return [*memories.values(), *(Candidate(turn.id, turn.text, [turn.id], False) for turn in others)]
