"""Retrain the `extractive` policy's classifier, and replace the weights that ship with it."""

from collections.abc import Sequence

import numpy as np

from keepworth.streams.models.writer import WEIGHTS, classifier_of, encoder
from keepworth.trainer.writer.examples import Regret, read_examples, read_pairs, read_regrets
from keepworth.trainer.writer.fit import fit_classifier
from keepworth.trainer.writer.graph import judge_graph
from keepworth.trainer.writer.judge import fit_judge
from keepworth.trainer.writer.pairs import fit_pairs
from keepworth.trainer.writer.targets import fit_rarity, fit_targets
from keepworth.trainer.writer.word_pieces import load_pieces

_HELD_EVERY = 5


def split(regrets: Sequence[Regret]) -> tuple[list[Regret], list[Regret]]:
    """The choice of a target weighs the other models' verdicts, so it is fitted on pairs new to them."""
    return [each for at, each in enumerate(regrets) if at % _HELD_EVERY], list(regrets[::_HELD_EVERY])


def main() -> None:
    (taught, held), pairs = split(read_regrets()), read_pairs()
    examples = list(read_examples(taught))
    weights = fit_classifier(examples, *load_pieces(), encoder().embed)
    judge = fit_judge(examples, taught, pairs, classifier_of(weights | {"judge": np.zeros(0)}).glance)
    weights["judge"] = judge_graph(judge.factors())
    classifier = classifier_of(weights)
    weights |= fit_pairs(pairs, examples, classifier) | fit_rarity(examples, classifier)
    weights |= fit_targets(held, examples, classifier_of(weights))
    np.savez_compressed(WEIGHTS, allow_pickle=False, **weights)
    size = WEIGHTS.stat().st_size / 1e6
    print(f"Wrote {WEIGHTS} ({size:.1f} MB), from {len(examples):,} examples and {len(pairs):,} pairs.")


if __name__ == "__main__":
    main()
