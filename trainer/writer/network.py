"""Trains the convolution over word pieces, by Adam. The gradients are written out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keepworth.processors.policy.extractive.classifier import COLUMNS
from keepworth.processors.policy.extractive.network import WINDOW, Vector, pooled, windows

_PIECE_WIDTH, _PATTERNS = 56, 224
_EPOCHS, _BATCH, _RATE, _DECAY = 14, 64, 3e-3, 0.2
_DROPPED, _DROPPED_PIECES = 0.1, 0.05
_OTHER_HEADS = 0.4  # Their share in the loss, beside that of the kind.
_INPUT_SCALE = 20


class Network(NamedTuple):
    """`narrowing` is folded into the table of pieces, so it does not ship."""

    narrowing: Vector
    patterns: Vector
    pattern_bias: Vector
    output: Vector
    bias: Vector


def fit_network(
    texts: Sequence[list[int]], right: NDArray[np.bool_], importance: Vector, embeddings: Vector
) -> Network:
    """`texts` are rows of `embeddings`, and `right` marks each text's right classes."""
    draw = np.random.default_rng(0)
    network = new_network(embeddings.shape[1], draw)
    means, squares = ([np.zeros_like(each) for each in network] for _ in range(2))
    lengths = np.array([len(text) for text in texts])
    steps = [batch for _ in range(_EPOCHS) for batch in batches(lengths, _BATCH, draw)]
    for step, rows in enumerate(steps, 1):
        inputs = np.zeros((len(rows), lengths[rows].max(), embeddings.shape[1]), np.float32)
        for at, row in enumerate(rows):
            inputs[at, : lengths[row]] = embeddings[texts[row]]
        _, slopes = gradients(network, _INPUT_SCALE * inputs, right[rows], importance[rows], draw)
        rate = _RATE * min(10 * step / len(steps), 1.02 - step / len(steps))
        for weights, slope, mean, square in zip(network, slopes, means, squares, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope * slope - square)
            weights -= rate * (mean / (np.sqrt(square) + 1e-6) + _DECAY * weights)
    return network._replace(narrowing=_INPUT_SCALE * network.narrowing)


def new_network(width: int, draw: np.random.Generator) -> Network:
    def layer(inputs: int, outputs: int) -> Vector:
        return np.asarray(
            draw.standard_normal((inputs, outputs), np.float32) / (3 * inputs) ** 0.5, np.float32
        )

    classes = max(columns.stop for columns in COLUMNS.values())
    return Network(
        layer(width, _PIECE_WIDTH),
        layer(WINDOW * _PIECE_WIDTH, _PATTERNS),
        np.zeros(_PATTERNS, np.float32),
        layer(2 * _PATTERNS, classes),
        np.zeros(classes, np.float32),
    )


def gradients(
    network: Network, inputs: Vector, right: NDArray[np.bool_], importance: Vector, draw: np.random.Generator
) -> tuple[float, Network]:
    """A batch's loss, with dropout, and its slope for each weight. `inputs` are padded with zeros."""

    def dropout(share: float, *shape: int) -> Vector:
        return np.asarray((draw.random(shape, np.float32) >= share) / np.float32(1 - share), np.float32)

    texts, longest, width = inputs.shape
    present = inputs.any(axis=2, keepdims=True)
    lengths = present.sum(axis=1, dtype=np.float32)
    kept = dropout(_DROPPED, texts, longest, _PIECE_WIDTH) * dropout(_DROPPED_PIECES, texts, longest, 1)
    inputs = inputs.reshape(-1, width)
    seen = windows((inputs @ network.narrowing).reshape(kept.shape) * kept).reshape(len(inputs), -1)
    hidden = np.maximum(seen @ network.patterns + network.pattern_bias, 0).reshape(texts, longest, -1)
    hidden *= present
    kept_pools = dropout(_DROPPED, texts, 2 * _PATTERNS)
    pools = pooled(hidden, lengths) * kept_pools
    logits = pools @ network.output + network.bias

    loss, by_logit = 0.0, np.zeros_like(logits)
    for head, columns in COLUMNS.items():
        share = importance * right[:, columns].any(axis=1) * np.float32(1 if head == "kind" else _OTHER_HEADS)
        part, by_logit[:, columns] = cross_entropy(logits[:, columns], right[:, columns], share)
        loss += part
    by_peak, by_mean = np.split(by_logit @ network.output.T * kept_pools, 2, axis=1)
    is_peak = hidden == hidden.max(axis=1, keepdims=True)
    by_hidden = (is_peak * by_peak[:, None] + (by_mean / lengths)[:, None]) * (hidden > 0)
    by_hidden = by_hidden.reshape(len(inputs), -1)
    by_window = (by_hidden @ network.patterns.T).reshape(texts, longest, WINDOW, -1)
    by_piece = by_window[:, :, 1].copy()
    by_piece[:, :-1] += by_window[:, 1:, 0]
    by_piece[:, 1:] += by_window[:, :-1, 2]
    return loss, Network(
        inputs.T @ (by_piece * kept).reshape(len(inputs), -1),
        seen.T @ by_hidden,
        by_hidden.sum(axis=0),
        pools.T @ by_logit,
        by_logit.sum(axis=0),
    )


def cross_entropy(logits: Vector, right: NDArray[np.bool_], importance: Vector) -> tuple[float, Vector]:
    """The loss and its slope for each logit. Several classes may be right."""
    chances = np.exp(logits - logits.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    correct = (chances * right).sum(axis=1, keepdims=True) + 1e-12
    slopes = importance[:, None] * (chances - chances * right / correct)
    return -float(importance @ np.log(correct[:, 0])), slopes


def batches(lengths: NDArray[np.intp], size: int, draw: np.random.Generator) -> Iterator[NDArray[np.intp]]:
    """Texts of like length go together, so that little is padding."""
    order = np.argsort(lengths * draw.uniform(1, 1.25, len(lengths)))
    for start in draw.permutation(range(0, len(order), size)):
        yield order[start : start + size]
