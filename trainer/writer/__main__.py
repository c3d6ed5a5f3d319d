"""Retrain the `extractive` policy's classifier, and replace the weights that ship with it."""

import numpy as np

from keepworth.streams.models.writer import WEIGHTS, encoder
from keepworth.trainer.writer.examples import read_examples, read_pairs
from keepworth.trainer.writer.fit import fit_classifier
from keepworth.trainer.writer.pairs import fit_pairs
from keepworth.trainer.writer.word_pieces import load_pieces


def main() -> None:
    examples, pairs, encode = list(read_examples()), read_pairs(), encoder().embed
    weights = fit_classifier(examples, *load_pieces(), encode)
    weights |= fit_pairs(pairs, examples, weights, encode)
    np.savez_compressed(WEIGHTS, allow_pickle=False, **weights)
    size = WEIGHTS.stat().st_size / 1e6
    print(f"Wrote {WEIGHTS} ({size:.1f} MB), from {len(examples):,} examples and {len(pairs):,} pairs.")


if __name__ == "__main__":
    main()
