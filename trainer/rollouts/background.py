"""A logged round as the prompt that it would get now, worked out with no store."""

from collections.abc import Sequence
from typing import NamedTuple

from keepworth.processors.policy.extractive.extract import extract
from keepworth.processors.policy.extractive.statements import statements
from keepworth.processors.policy.llm.prompt import Background, Prompt, render_prompt
from keepworth.processors.policy.llm.round import earlier_turns
from keepworth.processors.text.inserted import as_said
from keepworth.schemas.stored.instructions import Instructions
from keepworth.schemas.stored.rows import Memory
from keepworth.streams.models.writer import encoder, load_classifier
from keepworth.streams.policies import extractive
from keepworth.trainer.data.episodes import Demonstration

_MIN_ROUNDS = 100


class LoggedRounds(NamedTuple):
    guideline: str
    instructions: Instructions
    chunk_tokens: int

    def prompt(self, shown: Demonstration) -> Prompt:
        chunk, classifier = [*map(as_said, shown.chunk)], load_classifier()
        find = {turn.id: turn for turn in (*shown.earlier, *chunk)}.get
        voices = (turn for turn in chunk if turn.role == "user" or turn.speaker)
        said = [(turn, each) for turn in voices for each in statements(turn, find, classifier)]
        draft = extract(bytes.fromhex(shown.bank), said, shown.view, _similarities, classifier)
        known = Background(self.instructions, draft, earlier_turns(chunk, find))
        return render_prompt(self.guideline, chunk, shown.view, self.chunk_tokens, background=known)


def by_a_model(logged: Sequence[Demonstration]) -> list[Demonstration]:
    """The rounds that a model wrote, unless they are a few among the default writer's."""
    found = [each for each in logged if each.release not in ("", extractive.RELEASE)]
    return found if len(found) >= min(_MIN_ROUNDS, len(logged) / 2) else []


def _similarities(memory: Memory, others: Sequence[Memory]) -> list[float]:
    own, *theirs = encoder().embed([memory.text, *(other.text for other in others)])
    return [float(vector @ own) for vector in theirs]
