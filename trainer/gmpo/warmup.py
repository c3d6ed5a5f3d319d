"""The supervised warm-up: imitate logged rounds, so that sampled replies parse and GMPO has a signal."""

import random
from collections.abc import Iterator, Sequence

import torch

from keepworth.processors.policy.llm.forms import FORMS, Form
from keepworth.processors.policy.llm.prompt import Prompt
from keepworth.schemas.events import Edit
from keepworth.schemas.settings.training import TrainingSettings
from keepworth.trainer.data.episodes import Demonstration
from keepworth.trainer.gmpo.prefix_tree import log_probabilities, packed
from keepworth.trainer.gmpo.weights import Weights
from keepworth.trainer.rollouts.background import LoggedRounds
from keepworth.trainer.rollouts.endpoints import Sample

# The chance left for the opposite of each decision. A perfect copy would never try what its teacher drops.
DOUBT = 0.15


def warm_up(
    weights: Weights,
    logged: LoggedRounds,
    demonstrations: Sequence[Demonstration],
    settings: TrainingSettings,
) -> Iterator[float]:
    """Take the steps, and yield the loss of each."""
    parameters = [parameter for parameter in weights.model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, settings.policy_warmup_learning_rate, weight_decay=0.0)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, settings.policy_warmup_steps)
    draw, form = random.Random(settings.train_seed), FORMS[settings.policy_prompt]
    if torch.cuda.is_available():
        weights.model.gradient_checkpointing_enable({"use_reentrant": False})
    weights.model.train()
    for _ in range(settings.policy_warmup_steps):
        targets = [
            target
            for shown in draw.sample(demonstrations, min(len(demonstrations), settings.policy_batch))
            for part in form.split(logged.prompt(shown))
            if part.asked
            for target in _targets(weights, form, part, shown.edits)
        ]
        tokens, total = sum(sum(shares) for _, shares in targets), 0.0
        for pack in packed([sample for sample, _ in targets], weights.pack_tokens):
            chosen = torch.cat(log_probabilities(weights.model, [targets[at][0] for at in pack]))
            loss = -chosen @ chosen.new_tensor([share for at in pack for share in targets[at][1]]) / tokens
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        yield total


def _targets(
    weights: Weights, form: Form, prompt: Prompt, edits: Sequence[Edit]
) -> list[tuple[Sample, list[float]]]:
    """The logged reply, and the token at which each opposite decision leaves it, with each token's weight."""

    def tokens(wanted: Sequence[Edit]) -> list[int]:
        text = form.render(wanted, prompt)
        return [*weights.tokenizer.encode(text, add_special_tokens=False), weights.tokenizer.eos_token_id]

    asking, reply = weights.encode(prompt.messages), tokens(edits)
    shares, forks = [1.0] * len(reply), []
    for turn in (prompt.turns[number - 1] for number in prompt.asked):
        others = [edit for edit in edits if turn.id not in edit.turns]
        kept = Edit("add", " ".join(turn.text.split()), "facts", turns=[turn.id])
        opposite = tokens(others if len(others) < len(edits) else [*edits, kept])
        at = next((at for at, (a, b) in enumerate(zip(reply, opposite, strict=False)) if a != b), None)
        if at is not None and shares[at] == 1:
            shares[at] -= DOUBT
            forks.append((Sample(asking, opposite[: at + 1]), [0.0] * at + [DOUBT]))
    return [(Sample(asking, reply), shares), *forks]
