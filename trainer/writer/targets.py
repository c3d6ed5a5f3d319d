"""Fits the choice of what a request to forget refers to, on conversations that are made from the pairs."""

import random
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from keepworth.processors.policy.extractive.classifier import Classifier
from keepworth.processors.policy.extractive.network import Vector
from keepworth.processors.policy.extractive.targets import NEAREST, RECENT_TURNS, likenesses, target_features
from keepworth.trainer.writer.examples import Example, Regret
from keepworth.trainer.writer.fit import Weights

_CONVERSATIONS, _PENALTY = 12, 1.0
# The pairs are terser and plainer than a chat, so a target's signs are blended with another candidate's.
_BLENDED = 0.55
# How often the target is the speaker's last turn, the one before, the one before that, older, or missing.
_AGES_OF_TOPIC, _AGES_OF_THAT = (42, 10, 6, 20, 22), (95, 3, 0, 0, 2)


def fit_targets(regrets: Sequence[Regret], examples: Sequence[Example], classifier: Classifier) -> Weights:
    tables, answers = zip(*_conversations(regrets, examples, classifier), strict=True)
    signs = pad_sequence([torch.tensor(each) for each in tables], batch_first=True)
    absent = ~signs.any(dim=2)
    absent[:, 0] = False
    weights = torch.zeros(signs.shape[2], requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        merits = (signs @ weights).masked_fill(absent, -1e4)
        value = torch.nn.functional.cross_entropy(merits, torch.tensor(answers), reduction="sum")
        value = value + _PENALTY / 2 * weights @ weights
        value.backward()
        return value

    optimiser.step(loss)
    return {"target": weights.detach().numpy()}


def _conversations(
    regrets: Sequence[Regret], examples: Sequence[Example], classifier: Classifier
) -> Iterator[tuple[Vector, int]]:
    """The features of each candidate, after a row of zeros for none, and which row is right."""
    draw = random.Random(0)
    talk: dict[str, list[str]] = {}
    facts: dict[str, list[str]] = {}
    for each in examples:
        kinds = each.labels.get("kind", [])
        if "private" in each.labels or each.weight < 1:
            continue
        if "request" in kinds or "passing" in kinds:
            talk.setdefault(each.language, []).append(each.text)
        elif "lasting" in kinds:
            facts.setdefault(each.language, []).append(each.text)
    for regret in (each for each in regrets if each.language in talk and each.language in facts):
        others = draw.choices(facts[regret.language], k=NEAREST - 2) + draw.choices(
            talk[regret.language], k=2
        )
        others += [each.earlier for each in draw.sample(regrets, 1) if each.language == regret.language]
        fillers = draw.choices(talk[regret.language], k=RECENT_TURNS - 1)
        likeness = likenesses(regret.request, [regret.earlier, *fillers, *others], classifier)
        is_topic = regret.kind == "forget_topic"
        shares = _AGES_OF_TOPIC if is_topic else _AGES_OF_THAT
        for age in draw.choices(range(len(shares)), shares, k=_CONVERSATIONS):
            rows = draw.sample(range(1, len(likeness)), len(likeness) - 1)
            if not is_topic:  # "Forget that" reaches back only over talk.
                rows.sort(key=lambda row: row > min(age, len(fillers)))
            if age <= RECENT_TURNS:
                rows.insert(age, 0)
            ages = [min(at, RECENT_TURNS) for at in range(len(rows))]
            blended = likeness.copy()
            blended[0] += draw.uniform(0, _BLENDED) * (
                likeness[draw.randrange(1, len(likeness))] - likeness[0]
            )
            table = target_features(classifier.study(regret.request), blended[rows], ages)
            yield np.vstack([np.zeros_like(table[0]), table]), age + 1 if age <= RECENT_TURNS else 0
