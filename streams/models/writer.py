"""The `extractive` policy's classifier, with its weights and its own encoder. It loads at first use."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keepworth.processors.policy.extractive.classifier import Classifier
from keepworth.streams.models.embedder import Embedder, local_embedder
from keepworth.streams.models.onnx import OnnxModel

# The weights were fitted to this model, so it does not follow `embedder`. By default the two are one copy.
ENCODER = "Xenova/all-MiniLM-L6-v2:onnx/model_quantized.onnx"
WEIGHTS = Path(__file__).with_name("writer.npz")


def encoder() -> Embedder:
    return local_embedder(ENCODER)


def classifier_of(weights: Mapping[str, NDArray[Any]]) -> Classifier:
    judge = OnnxModel(ENCODER, weights["judge"].tobytes())
    return Classifier(weights, lambda text: encoder().embed([text])[0], judge.run)


@cache
def load_classifier() -> Classifier:
    with np.load(WEIGHTS) as file:
        return classifier_of(dict(file))
