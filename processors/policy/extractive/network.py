"""A convolution over a text's word pieces. It sees their order, so "if I live" is not "I live"."""

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]
WINDOW = 3


def windows(pieces: Vector | NDArray[np.int8]) -> Vector:
    """Each piece's vector between those of its neighbours, with zeros past either end."""
    *batch, length, width = pieces.shape
    found = np.zeros((*batch, length, WINDOW, width), np.float32)
    found[..., 1:, 0, :] = pieces[..., :-1, :]
    found[..., 1, :] = pieces
    found[..., :-1, 2, :] = pieces[..., 1:, :]
    return found.reshape(*batch, length, -1)


def pooled(hidden: Vector, lengths: Vector | int) -> Vector:
    """How strongly each pattern occurs, at most and on average."""
    return np.concatenate([hidden.max(axis=-2), hidden.sum(axis=-2) / lengths], axis=-1)
