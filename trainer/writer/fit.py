"""Fits the classifier's two models, and packs the weights into a few megabytes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import minimize

from keepworth.processors.policy.extractive import features
from keepworth.processors.policy.extractive.classifier import COLUMNS, HEADS
from keepworth.processors.policy.extractive.network import WINDOW, Vector
from keepworth.trainer.writer.examples import UNKNOWN_LANGUAGE, Example, rambles, spliced
from keepworth.trainer.writer.network import cross_entropy, fit_network

Weights = dict[str, NDArray[Any]]

_PENALTY, _STEPS = 0.07, 80
_ENGLISH_SHARE = 0.5  # In the network. English has most of the examples, and the judge besides.
_HASHED_LEVELS, _PIECE_LEVELS = 31, 11


def fit_classifier(
    examples: Sequence[Example], names: list[str], embeddings: Vector, encode: Callable[[list[str]], Vector]
) -> Weights:
    """The classifier's logits are the mean of the two models', so each model's weights are halved."""
    languages, by_language, language_bias = _fit_languages(examples)
    spoken = (_hashed(examples) @ by_language + language_bias).argmax(axis=1)
    examples = [each._replace(language=languages[at]) for each, at in zip(examples, spoken, strict=True)]
    english = [row for row, example in enumerate(examples) if example.language == "en"]
    examples = [*examples, *spliced(examples), *rambles(examples)]
    by_hash, by_encoding, bias = (each / 2 for each in _fit_linear(examples, english, encode))
    vocabulary = features.Vocabulary(names)
    texts = [vocabulary.pieces(features.normalised(example.text)) for example in examples]
    right, importance = _targets(examples)
    importance[[each.language == "en" for each in examples]] *= _ENGLISH_SHARE
    network = fit_network(texts, right, importance, embeddings)

    hashed_table, hashed_scale = _quantised(np.hstack([by_hash, by_language]), _HASHED_LEVELS)
    piece_table, piece_scale = _quantised(embeddings @ network.narrowing, _PIECE_LEVELS)
    return {
        "vocabulary": np.frombuffer("\n".join(names).encode(), np.uint8),
        "languages": np.array(languages),
        "bias": np.concatenate([bias + network.bias / 2, language_bias]),
        "hashed": hashed_table,
        "hashed_scale": hashed_scale,
        "encoded": by_encoding,
        "pieces": piece_table,
        "patterns": np.tile(piece_scale, WINDOW)[:, None] * network.patterns,
        "pattern_bias": network.pattern_bias,
        "output": network.output / 2,
    }


def _targets(examples: Sequence[Example]) -> tuple[NDArray[np.bool_], Vector]:
    """Each example's right classes, and how much it counts."""
    classes = [(head, name) for head, names in HEADS.items() for name in names]
    right = [[name in example.labels.get(head, ()) for head, name in classes] for example in examples]
    return np.array(right), np.array([example.weight for example in examples], np.float32)


def _hashed(examples: Sequence[Example]) -> Any:
    plains = [features.normalised(example.text) for example in examples]
    return pooling(
        [row for at in range(0, len(plains), 64) for row in features.buckets(plains[at : at + 64])]
    )


def _fit_linear(
    examples: Sequence[Example], english: list[int], encode: Callable[[list[str]], Vector]
) -> list[Vector]:
    """The `english` rows are learned twice, with the encoder and without, so that either reading is sound."""
    hashed = _hashed(examples)
    encoded = encode([examples[row].text for row in english])
    encoded = np.vstack([np.zeros((len(examples), encoded.shape[1]), np.float32), encoded])
    rows = np.concatenate([np.arange(len(examples)), english])
    right, importance = (each[rows] for each in _targets(examples))
    importance[np.isin(rows, english)] /= 2
    fitted = []
    for columns in COLUMNS.values():
        taught = np.flatnonzero(right[:, columns].any(axis=1))
        inputs = hashed[rows[taught]], encoded[taught]
        fitted.append(logistic_regression(*inputs, right[taught, columns], importance[taught], _PENALTY))
    return [np.concatenate(parts, axis=-1) for parts in zip(*fitted, strict=True)]


def logistic_regression(
    hashed: Any, dense: Vector, right: NDArray[np.bool_], importance: Vector, penalty: float
) -> tuple[Vector, Vector, Vector]:
    """The weights of the sparse and dense features, and the bias. Several classes may be right."""
    used = np.unique(hashed.indices)
    hashed, classes = hashed[:, used], right.shape[1]

    def unpack(flat: NDArray[Any]) -> tuple[Vector, Vector, Vector]:
        table = flat.astype(np.float32).reshape(-1, classes)
        return table[: len(used)], table[len(used) : -1], table[-1]

    def loss(flat: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        by_hash, by_dense, bias = unpack(flat)
        value, error = cross_entropy(hashed @ by_hash + dense @ by_dense + bias, right, importance)
        slope = np.vstack([hashed.T @ error, dense.T @ error, error.sum(axis=0)]).ravel()
        return value + penalty / 2 * float(flat @ flat), slope + penalty * flat

    start = np.zeros((len(used) + dense.shape[1] + 1) * classes)
    best = minimize(
        loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS, "maxcor": 5, "ftol": 1e-5}
    )
    by_used, by_dense, bias = unpack(best.x)
    by_hash = np.zeros((features.BUCKETS, classes), np.float32)
    by_hash[used] = by_used
    return by_hash, by_dense, bias


def pooling(buckets: Sequence[NDArray[np.uint16]]) -> Any:
    """A matrix that sums each text's buckets, and divides by the root of their number."""
    buckets = [each[each > 0] for each in buckets]
    values = np.concatenate([np.full(len(each), len(each) ** -0.5, np.float32) for each in buckets])
    starts = np.cumsum([0, *map(len, buckets)])
    return sparse.csr_array((values, np.concatenate(buckets), starts), (len(buckets), features.BUCKETS))


def _fit_languages(examples: Sequence[Example]) -> tuple[list[str], Vector, Vector]:
    """Each language's examples count the same in all, however few they are."""
    known = [example for example in examples if example.language != UNKNOWN_LANGUAGE]
    languages = sorted({example.language for example in known})
    right = np.array([[example.language == name for name in languages] for example in known])
    importance = (right @ np.sqrt(100 / right.sum(axis=0))).astype(np.float32)
    by_hash, _, bias = logistic_regression(
        _hashed(known), np.zeros((len(known), 0), np.float32), right, importance, 0.02
    )
    return languages, by_hash, bias


def _quantised(table: Vector, levels: int) -> tuple[NDArray[np.int8], Vector]:
    """Few levels, so that the file compresses well."""
    scale = np.abs(table).max(axis=0, initial=1e-9) / levels
    return np.round(table / scale).astype(np.int8), scale
