"""One run of GMPO: the warm-up, then batches of rollouts. Run again on its folder, it carries on."""

import random
from collections.abc import Sequence
from math import ceil
from pathlib import Path
from statistics import fmean

from keepworth.schemas.errors import InvalidError
from keepworth.trainer.data.episodes import Dataset, Episode
from keepworth.trainer.gmpo.credit import Credited, credited
from keepworth.trainer.gmpo.trl_trainer import GmpoTrainer
from keepworth.trainer.gmpo.warmup import warm_up
from keepworth.trainer.gmpo.weights import Weights
from keepworth.trainer.releases import privacy_probes
from keepworth.trainer.rollouts.background import LoggedRounds, by_a_model
from keepworth.trainer.rollouts.endpoints import Adapted, Model
from keepworth.trainer.rollouts.rollouts import Rollouts
from keepworth.trainer.runs.curves import Curves


def warm(
    weights: Weights, guideline: str, dataset: Dataset, rollouts: Rollouts, folder: Path, curves: Curves
) -> Path | None:
    """Warm the adapter up, or restore the warm-up that an interrupted run finished. Returns its folder."""
    done, settings = folder / "warm", rollouts.settings
    if not settings.policy_warmup_steps:
        return None
    if done.exists():
        weights.restore(done)
        return done
    if not dataset.demonstrations:
        raise InvalidError("The warm-up needs logged rounds, and there are none; set its steps to 0.")
    logged = LoggedRounds(guideline, rollouts.instructions, settings.chunk_tokens)
    teacher = by_a_model(dataset.demonstrations) or dataset.demonstrations
    for step, loss in enumerate(warm_up(weights, logged, teacher, settings), 1):
        curves.add(step, {"warm-up loss": loss})
    weights.save(folder / "warming")
    return (folder / "warming").rename(done)


def optimise(
    weights: Weights,
    guideline: str,
    episodes: Sequence[Episode],
    rollouts: Rollouts,
    folder: Path,
    curves: Curves,
) -> None:
    settings = rollouts.settings
    if not settings.policy_steps:
        return
    form = settings.policy_prompt
    private = privacy_probes.practice(rollouts, Adapted(weights.tuned, form), guideline)

    def roll_out(writer: Model, batch: list[Episode]) -> list[Credited]:
        step = trainer.state.global_step // settings.policy_updates + 1
        drawn = random.Random(step).sample(private, min(len(private), ceil(settings.policy_batch / 8)))
        extra = [episode for episode in drawn for _ in range(settings.train_group)]
        trajectories = rollouts.run(Adapted(writer, form), guideline, batch + extra, 1.0)
        if settings.policy_answer_share < 1:
            rollouts.grade(guideline, trajectories)
        found = credited(trajectories, settings, weights.spell)
        conversations = sum(len(trajectory.rounds) for trajectory in trajectories)
        del trajectories[len(batch) :]  # The curves are of the tenant's own episodes.
        measures = {
            "reward": fmean(each.reward(settings.policy_answer_share) for each in trajectories),
            "right answers": fmean(each.correct for each in trajectories),
            "sound edits": fmean(each.soundness for each in trajectories),
            "replies with a signal": len(found) / (conversations or 1),
        }
        curves.add(step, measures)
        return found

    trainer = GmpoTrainer(weights, episodes, roll_out, settings, folder)
    trainer.train(resume_from_checkpoint=_last_checkpoint(folder))


def _last_checkpoint(folder: Path) -> str | None:
    """The trainer's state is written last, so a checkpoint that has it is whole."""
    whole = [path.parent for path in folder.glob("checkpoint-*/trainer_state.json")]
    return str(max(whole, key=lambda path: int(path.name.rpartition("-")[2]))) if whole else None
