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
_BLENDED = 0.4
# How often the target is the speaker's last turn, the one before, the one before that, older, or missing.
_AGES_OF_TOPIC = {"unsaid": (24, 14, 8, 32, 22), "now": (66, 18, 8, 4, 4), "before": (1, 1, 1, 85, 12)}
_AGES_OF_THAT = (95, 3, 0, 0, 2)
_COMMON_SHARE, _FEWEST_TEXTS = 0.01, 150


def fit_rarity(examples: Sequence[Example], classifier: Classifier) -> Weights:
    """For each word piece: 1 if it is rare in every language, and a half if it is in a `_COMMON_SHARE`."""
    texts: dict[str, list[set[int]]] = {}
    for each in examples:
        texts.setdefault(each.language, []).append(set(classifier.pieces(each.text)))
    shares = np.zeros(len(classifier.weights["pieces"]))
    for known in (each for each in texts.values() if len(each) >= _FEWEST_TEXTS):
        counts = np.bincount([piece for text in known for piece in text], minlength=len(shares))
        shares = np.maximum(shares, (counts - 1) / len(known))
    return {"rarity": np.round(1 / (1 + shares / _COMMON_SHARE), 1).astype(np.float16)}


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
        secrets = [each.earlier for each in regrets if each.language == regret.language and each != regret]
        others += draw.sample(secrets, min(len(secrets), draw.randrange(2)))
        fillers = draw.choices(talk[regret.language], k=RECENT_TURNS - 1)
        likeness = likenesses(regret.request, [regret.earlier, *fillers, *others], classifier)
        reading, is_topic = classifier.study(regret.request), regret.kind == "forget_topic"
        shares = _AGES_OF_TOPIC[regret.when or "unsaid"] if is_topic else _AGES_OF_THAT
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
            table = target_features(reading, reading.times, blended[rows], ages)
            yield np.vstack([np.zeros_like(table[0]), table]), age + 1 if age <= RECENT_TURNS else 0
