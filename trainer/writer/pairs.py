"""Fits the model of whether one statement replaces another."""

import random
from collections.abc import Iterator, Sequence

import numpy as np

from keepworth.processors.policy.extractive.changes import SINGLE_VALUED, claims, pair_features
from keepworth.processors.policy.extractive.classifier import Classifier
from keepworth.trainer.writer.examples import Example, Pair
from keepworth.trainer.writer.fit import Weights, logistic_regression, pooling

_UNRELATED_PER_STATEMENT, _MADE_WEIGHT = 4, 0.4
_HASHED_SCALE, _PENALTY = 1.5, 0.3


def fit_pairs(pairs: Sequence[Pair], examples: Sequence[Example], classifier: Classifier) -> Weights:
    chosen = [*pairs, *_made_pairs(pairs, examples, classifier)]
    rows, wordings = [], []
    for _, earlier, later_text, _ in chosen:
        old, new = claims(earlier, later_text, classifier)
        rows.append(
            pair_features(old, new, float(classifier.encode(earlier) @ classifier.encode(later_text)))
        )
        wordings.append(new.reading.buckets)
    right = np.array([(not pair.replaces, pair.replaces) for pair in chosen])
    importance = np.where(np.arange(len(chosen)) < len(pairs), 1.0, _MADE_WEIGHT).astype(np.float32)
    hashed = _HASHED_SCALE * pooling(wordings)
    by_hash, by_feature, bias = logistic_regression(hashed, np.array(rows), right, importance, _PENALTY)
    by_feature[0] += bias  # The first feature is always 1.
    by_words = _HASHED_SCALE * (by_hash[:, 1] - by_hash[:, 0])
    return {"pair": by_feature[:, 1] - by_feature[:, 0], "pair_hashed": by_words.astype(np.float16)}


def _made_pairs(pairs: Sequence[Pair], examples: Sequence[Example], classifier: Classifier) -> Iterator[Pair]:
    """Most memories that a statement meets have nothing to do with it, and few of the written pairs are such.

    News of a move, say, also replaces any example that gives a home.
    """
    draw = random.Random(0)
    labelled = [each for each in examples if "attribute" in each.labels and each.weight == 1]
    facts: dict[str, list[Example]] = {}
    for each in labelled:
        if each.labels["change"] == ["no"]:
            facts.setdefault(classifier.glance(each.text).language, []).append(each)
    news = [each for each in labelled if each.labels["change"] == ["yes"]]
    others = draw.sample(labelled, min(len(news), len(labelled)))
    for text in [*(pair.later for pair in pairs), *(each.text for each in (*news, *others))]:
        later = classifier.glance(text)
        known = facts.get(later.language, [])
        for each in draw.sample(known, min(_UNRELATED_PER_STATEMENT, len(known))):
            if (
                classifier.glance(each.text).attributes[1:] @ later.attributes[1:] < 0.1
            ):  # Or it may be replaced.
                yield Pair(False, each.text, text)
    for each in news:
        kind = each.labels["attribute"], each.labels["section"]
        known = facts.get(classifier.glance(each.text).language, [])
        same = [old for old in known if (old.labels["attribute"], old.labels["section"]) == kind]
        if same and kind[0][0] in SINGLE_VALUED and kind[1] != ["people"]:
            yield Pair(True, draw.choice(same).text, each.text)
