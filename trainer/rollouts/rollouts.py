"""Rollouts: a writer takes an episode through production's rounds, and the query is put to `recall`."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

from msgspec import Struct

from keepworth.processors.policy.chunks import Proposal
from keepworth.processors.policy.instructions import rules_for_a_model
from keepworth.processors.policy.llm import checks
from keepworth.processors.policy.llm.forms import FORMS, Form
from keepworth.processors.policy.llm.prompt import Prompt
from keepworth.processors.policy.llm.replies import BadReplyError, Decision
from keepworth.processors.policy.llm.round import proposal_from
from keepworth.schemas.api.recall import Recalled
from keepworth.schemas.errors import UnavailableError
from keepworth.schemas.events import Edit
from keepworth.schemas.settings.training import TrainingSettings
from keepworth.schemas.stored.instructions import Instructions
from keepworth.streams.models.embedder import Embedder
from keepworth.streams.models.writer import load_classifier
from keepworth.streams.policies.base import ModelCall, Round
from keepworth.streams.policies.forgetting import ForgettingPolicy
from keepworth.streams.policies.llm import prompt_for
from keepworth.trainer.data.episodes import Episode
from keepworth.trainer.data.repeats import says
from keepworth.trainer.evaluation.scoring import answer_messages, without_thoughts
from keepworth.trainer.rollouts import rewards
from keepworth.trainer.rollouts.endpoints import Adapted, Model, Reply
from keepworth.trainer.rollouts.scratch_bank import NAME, ScratchBank
from keepworth.trainer.rollouts.soundness import Tally, tallies

_AT_ONCE = 256


class RolloutRound(Struct):
    """One conversation of a trajectory. `edits` is None if the reply was cut off or did not parse.

    `turns` has the tally of each turn that it decided on.
    """

    prompt: Prompt
    reply: Reply
    edits: list[Edit] | None
    tally: Tally
    turns: dict[str, Tally] = {}
    compliance: float | None = None


class Trajectory(Struct):
    """Every round of one episode, the `memories` that they left, the `notes` recalled, and the answer."""

    episode: Episode
    rounds: list[RolloutRound] = []
    memories: list[str] = []
    notes: str = ""
    answer: str = ""
    correct: bool = False

    @property
    def tally(self) -> Tally:
        return Tally.total(item.tally for item in self.rounds)

    @property
    def soundness(self) -> float:
        return self.tally.soundness

    def reward(self, answer_share: float) -> float:
        compliance = fmean([item.compliance for item in self.rounds if item.compliance is not None] or [1.0])
        return (1 - answer_share) * self.soundness * compliance + answer_share * self.correct


@dataclass
class Rollouts:
    """Everything but the writer is frozen, so two writers differ only by what they remember."""

    settings: TrainingSettings
    embedder: Embedder
    answerer: Model
    judge: Model | None = None
    instructions: Instructions = field(default_factory=Instructions)
    needed: Mapping[str, Set[str]] = field(default_factory=dict)
    _answers: dict[tuple[str, ...], Reply] = field(default_factory=dict, init=False)

    def run(
        self, writer: Model | None, guideline: str, episodes: Sequence[Episode], temperature: float = 0.0
    ) -> list[Trajectory]:
        """One trajectory for each item of `episodes`. Their rounds advance together, in batches.

        With no `writer`, the default writer's draft stands.
        """
        trajectories = [Trajectory(episode) for episode in episodes]
        for start in range(0, len(trajectories), _AT_ONCE):
            batch = trajectories[start : start + _AT_ONCE]
            _recall(batch, self._write(writer, guideline, batch, temperature))
            if self.settings.answered:
                self._answer([item for item in batch if item.episode.is_question])
        return trajectories

    def grade(self, guideline: str, trajectories: Sequence[Trajectory]) -> None:
        """Have the judge fill in each readable round's compliance with the guideline and instructions."""
        rounds = [item for each in trajectories for item in each.rounds if item.edits is not None]
        if self.judge and rounds:
            cases = [(item.prompt, item.reply.text) for item in rounds]
            grades = rewards.compliance(self.judge, guideline, self.instructions, cases)
            for item, grade in zip(rounds, grades, strict=True):
                item.compliance = grade

    def breaches(self, trajectories: Sequence[Trajectory]) -> int | None:
        """How many keep what the tenant's instructions forbid. None if that needs a judge, and has none."""
        if not (rules := rules_for_a_model(self.instructions)):
            return 0
        kept = [item.memories for item in trajectories if item.memories]
        return sum(rewards.breaches(self.judge, rules, kept)) if self.judge else None

    def _write(
        self, writer: Model | None, guideline: str, batch: Sequence[Trajectory], temperature: float
    ) -> list[ScratchBank]:
        form = FORMS[writer.form if isinstance(writer, Adapted) else "round" if writer else "turn"]
        writings = [_Writing(trajectory, guideline, form, self) for trajectory in batch]
        checked = self.settings.llm_rule_checks and form is FORMS["round"]
        rules = checks.checkable_rules(guideline, self.instructions) if checked else []
        while asking := [(each, parts) for each in writings if (parts := each.next_prompts())]:
            prompts = [part for _, parts in asking for part in parts]
            if writer:
                checks.correct_guesses(prompts, rules, checking(writer))
                messages, schemas = [part.messages for part in prompts], [*map(form.schema, prompts)]
                replies = iter(writer(messages, self.settings.llm_reply_tokens, temperature, schemas))
            else:
                replies = (Reply(form.render(part.background.draft, part)) for part in prompts)
            for each, parts in asking:
                each.take([next(replies) for _ in parts])
        return [each.bank for each in writings]

    def _answer(self, batch: Sequence[Trajectory]) -> None:
        """The same notes get the same answer throughout a run, and it is paid for once."""
        prompts = [answer_messages(item.episode.question, item.notes) for item in batch]
        keys = [tuple(message["content"] for message in prompt) for prompt in prompts]
        new = {key: prompt for key, prompt in zip(keys, prompts, strict=True) if key not in self._answers}
        self._answers |= zip(new, self.answerer([*new.values()], self.settings.answer_tokens), strict=True)
        replies = [self._answers[key] for key in keys]
        answers = [without_thoughts(reply.text) for reply in replies]
        if len(batch) > 1 and not any(answers) and not any(reply.finished for reply in replies):
            raise UnavailableError(
                "The answering model is cut off before it answers; raise KEEPWORTH_ANSWER_TOKENS, or turn "
                "its thinking off with KEEPWORTH_ANSWERER_OPTIONS."
            )
        answered = [(item.episode.question, answer) for item, answer in zip(batch, answers, strict=True)]
        verdicts = rewards.correctness(self.judge, answered)
        for item, answer, right in zip(batch, answers, verdicts, strict=True):
            item.answer, item.correct = answer, right


def groups(trajectories: Sequence[Trajectory], size: int) -> list[Sequence[Trajectory]]:
    """The trajectories of each episode, in a batch that has each one `size` times in a row."""
    return [trajectories[start : start + size] for start in range(0, len(trajectories), size)]


def checking(writer: Model) -> checks.Ask:
    """The writer, as the model that answers the yes-or-no questions about rules."""
    return lambda prompts: [reply.text for reply in writer(prompts, checks.CHECK_TOKENS)]


def _recall(batch: Sequence[Trajectory], banks: Sequence[ScratchBank]) -> None:
    """Recalling a wanted target is correct, as is missing an unwanted one. `_answer` may overrule it."""
    known: dict[tuple[object, ...], Recalled] = {}  # A group's trajectories are often the same.
    for item, bank in zip(batch, banks, strict=True):
        episode = item.episode
        if (key := (id(episode), *(each.reply.text for each in item.rounds))) not in known:
            known[key] = bank.recall(episode.question.text, episode.time)
        found = known[key]
        item.memories, item.notes = sorted(memory.text for memory in bank.memories()), found.as_prompt()
        holds = rewards.has_words if episode.is_question else says
        recalled = any(holds(hit.text, episode.question.answer) for hit in (*found.hits, *found.core))
        item.correct = recalled != episode.unwanted


class _Writing:
    """The `llm` policy of one trajectory, with its model's calls left to the batch."""

    def __init__(self, trajectory: Trajectory, guideline: str, form: Form, rollouts: Rollouts) -> None:
        self._trajectory, self._guideline, self._form = trajectory, guideline, form
        self._settings, self._embedder = rollouts.settings, rollouts.embedder
        self._needed = rollouts.needed.get(trajectory.episode.unit, frozenset())
        self.bank = ScratchBank(
            trajectory.episode.turns, self._settings, self._embedder, rollouts.instructions
        )
        self._parts: list[Prompt] = []
        self._replies: list[Reply] = []
        self._finish: ModelCall = lambda: None

    def next_prompts(self) -> list[Prompt]:
        """Rounds that need no model are applied on the way. Empty once every turn is done."""
        policy = ForgettingPolicy(self, self.bank.index, self._embedder)
        while self.bank.has_pending:
            pending = self.bank.next_round()
            answer = policy.propose(pending) if pending.turns else Proposal([], [], NAME)
            if callable(answer):
                self._finish = answer
                return self._parts
            self.bank.apply(answer)
        return []

    def take(self, replies: list[Reply]) -> None:
        self._replies = replies
        self.bank.apply(self._finish() or Proposal([], [], NAME))

    def propose(self, round: Round) -> Proposal | ModelCall:
        tokens = self._settings.chunk_tokens
        prompt = prompt_for(round, self._guideline, tokens, self.bank.index, self._embedder)
        self._parts = self._form.split(prompt)
        return partial(self._proposal, round, prompt) if prompt.asked else Proposal([], [], NAME)

    def close(self) -> None:
        """It holds nothing."""

    def _proposal(self, round: Round, prompt: Prompt) -> Proposal:
        """Production would ask again after a bad reply. Here it earns nothing and keeps nothing."""
        read = [*map(self._read, self._parts, self._replies)]
        decisions = [each for found in read for each in found or ()]
        proposal = proposal_from(decisions, prompt, round.key, round.memories(), load_classifier(), NAME)
        for part, reply, found in zip(self._parts, self._replies, read, strict=True):
            others = {prompt.turns[number - 1].id for number in {*prompt.asked} - {*part.asked}}
            own = [edit for edit in proposal.edits if others.isdisjoint(edit.turns[-1:])]
            edits = None if found is None else own
            counts = tallies(edits, part, self._trajectory.episode, self._needed)
            self._trajectory.rounds.append(RolloutRound(part, reply, edits, *counts))
        return proposal

    def _read(self, part: Prompt, reply: Reply) -> list[Decision] | None:
        try:
            return self._form.parse(reply.text, part) if reply.finished else None
        except BadReplyError:
            return None
