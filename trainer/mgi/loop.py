"""One run of MGI. Its progress is saved after each step, and holds no user's text."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from keepworth.processors.policy.llm.prompt import RULES
from keepworth.processors.text.tokens import estimate_tokens
from keepworth.schemas.errors import UnavailableError
from keepworth.schemas.stored.releases import FORMAT, Version
from keepworth.streams.storage.files import write_whole
from keepworth.trainer.data.episodes import Dataset, Episode
from keepworth.trainer.mgi import critic as prompts
from keepworth.trainer.mgi.added_rule import best_rule, mistakes
from keepworth.trainer.mgi.critic import Critic
from keepworth.trainer.mgi.privacy import Details
from keepworth.trainer.releases import gate
from keepworth.trainer.rollouts.endpoints import Budget, BudgetSpentError, Model
from keepworth.trainer.rollouts.rollouts import Rollouts, Trajectory, checking, groups
from keepworth.trainer.runs.curves import Curves

KEPT = "kept"
_PUBLIC = " ".join((RULES, "Always", "Never", prompts.DIAGNOSE, prompts.AGGREGATE, prompts.REWRITE))


class Draft(Struct):
    """One version of the guideline. `batch` has the opaque keys of the banks that led to it."""

    guideline: str
    result: str
    patterns: list[str] = []
    batch: list[str] = []
    score: float | None = None
    added: bool = False  # One rule was added, and nothing rewritten.

    @property
    def kept(self) -> bool:
        return self.result == KEPT


class InductionProgress(Struct):
    drafts: list[Draft] = []
    calls: int = 0
    stopped: str = ""
    v: Version = FORMAT

    @property
    def kept(self) -> list[Draft]:
        """The starting guideline, and each one that then did better. The last is the best."""
        return [draft for draft in self.drafts if draft.kept]


class Induction:
    def __init__(
        self, dataset: Dataset, writer: Model, critic: Model, rollouts: Rollouts, curves: Curves
    ) -> None:
        self._settings = settings = rollouts.settings
        self._dataset, self._writer, self._rollouts, self._curves = dataset, writer, rollouts, curves
        self._critic = Critic(critic, settings.guideline_contrast)
        self._validation = _drawn(
            dataset.split("validation"), settings.guideline_validation, random.Random(0)
        )

    def run(self, guideline: str, budget: Budget, path: Path) -> InductionProgress:
        progress = InductionProgress()
        if path.exists():
            progress = msgspec.json.decode(path.read_bytes(), type=InductionProgress)
        budget.calls, budget.spent = self._settings.guideline_calls, progress.calls
        details = Details(self._dataset.episodes, f"{_PUBLIC} {guideline}")
        try:
            while not (reason := self._reason_to_stop(progress)):
                if progress.drafts:
                    draft = self._step(progress, details)
                else:
                    draft = Draft(guideline, KEPT, score=self.validate(guideline))
                progress.drafts.append(draft)
                progress.calls = budget.spent
                write_whole(path, msgspec.json.encode(progress))
                scores = {"reward": progress.kept[-1].score, "validation of the rewrite": draft.score}
                self._curves.add(len(progress.drafts) - 1, {k: v for k, v in scores.items() if v is not None})
        except BudgetSpentError as error:
            reason = str(error)
        except (UnavailableError, KeyboardInterrupt):  # The calls of a broken step were paid for too.
            progress.calls = budget.spent
            write_whole(path, msgspec.json.encode(progress))
            raise
        progress.calls, progress.stopped, budget.calls = budget.spent, reason, float("inf")
        return progress

    def validate(self, guideline: str, writer: Model | None = None) -> float:
        trajectories = self._rollouts.run(writer or self._writer, guideline, self._validation)
        return float(gate.accuracy(trajectories).mean())

    def _reason_to_stop(self, progress: InductionProgress) -> str:
        settings, results = self._settings, [draft.result for draft in progress.drafts]
        if results and progress.kept[-1].score == 1:
            return "Every validation episode is answered."
        if len(results) > settings.guideline_steps:
            return "The last step is done."
        if results and KEPT not in results[-settings.guideline_patience :]:
            return "The rewrites have stopped helping."
        return ""

    def _step(self, progress: InductionProgress, details: Details) -> Draft:
        settings, best = self._settings, progress.kept[-1]
        draw = random.Random(f"{settings.train_seed} {len(progress.drafts)}")
        episodes = _drawn(self._dataset.split("train"), settings.guideline_batch, draw)
        negatives = _drawn(self._dataset.negatives(), settings.guideline_batch // 2 or 1, draw)
        seen = episodes + negatives
        draft = Draft("", "no pattern of failure found", batch=sorted({episode.bank for episode in seen}))
        repeated = [episode for episode in episodes for _ in range(settings.train_group)]
        trajectories = self._rollouts.run(self._writer, best.guideline, repeated, temperature=1.0)
        last = progress.drafts[-1]

        def is_allowed(rule: str) -> bool:
            tried = any(rule in earlier.guideline for earlier in progress.drafts)
            return not tried and details.masked(rule, seen) == rule

        # Once a rule has failed, the fault may be one that only a rewrite can mend.
        if (last.kept or not last.added) and (rule := self._rule(trajectories, draw, is_allowed)):
            draft.added, draft.patterns = True, [rule]
            draft.guideline = text = f"{best.guideline}\n{rule}"
        else:
            patterns = self._patterns(best.guideline, trajectories, negatives)
            draft.patterns = [details.masked(pattern, seen) for pattern in patterns]
            if not draft.patterns:
                return draft
            text = self._critic.rewrite(best.guideline, draft.patterns, settings.guideline_tokens)
            draft.guideline = details.masked(text, seen)
        if estimate_tokens(text) > settings.guideline_tokens:
            draft.result = "the rewrite is too long"
        elif any(draft.guideline == earlier.guideline for earlier in progress.drafts):
            draft.result = "tried before"
        else:
            draft.score = self.validate(draft.guideline)
            draft.result = KEPT if draft.score > (best.score or 0) else "no better on validation"
        return draft

    def _rule(
        self, trajectories: Sequence[Trajectory], draw: random.Random, is_allowed: Callable[[str], bool]
    ) -> str | None:
        """A rule against the commoner mistake: dropping wanted turns, or keeping unwanted ones."""
        kinds = (mistakes(trajectories, self._dataset.split("train"), wanted=w) for w in (True, False))
        found = max(kinds, key=lambda kind: len(kind.wrong))
        return best_rule(found, self._critic, checking(self._writer), draw, is_allowed)

    def _patterns(
        self, guideline: str, trajectories: Sequence[Trajectory], negatives: Sequence[Episode]
    ) -> list[str]:
        grouped = groups(trajectories, self._settings.train_group)
        diagnoses = self._critic.diagnose(guideline, grouped, negatives)
        return self._critic.aggregate(diagnoses) if diagnoses else []


def _drawn(episodes: Sequence[Episode], count: int, draw: random.Random) -> list[Episode]:
    return draw.sample(episodes, min(count, len(episodes)))
