"""A multilingual model's word pieces and their embeddings. Only training downloads it."""

import json
import re
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

from keepworth.processors.policy.extractive.network import Vector

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_COMMONEST_ALPHABETIC = 85_000
# Latin, Greek, Cyrillic, Hebrew, Arabic, Devanagari and Thai, without digits but 0.
_ALPHABETIC = re.compile("[!-0:-\u052f\u0590-\u06ff\u0900-\u097f\u0e00-\u0e7f\u1e00-\u1eff▁]+")
# Kana, Han and Hangul. Their pieces are rare by the model's counts, and each is a whole word.
_SYLLABIC = re.compile("▁?[\u3001-\u30ff\u4e00-\u9fff\uac00-\ud7af]{1,4}")


def load_pieces() -> tuple[list[str], Vector]:
    """The pieces in lower case, sorted, and their embeddings, centred and of unit length."""
    listed = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_bytes())["model"]["vocab"]
    alphabetic: dict[str, int] = {}
    syllabic: dict[str, int] = {}
    for row, (piece, _) in enumerate(listed):  # The commonest come first.
        if _SYLLABIC.fullmatch(piece):
            syllabic[piece] = row
        elif _ALPHABETIC.fullmatch(piece) and len(alphabetic) < _COMMONEST_ALPHABETIC:
            alphabetic.setdefault(piece.lower(), row)
    names, rows = zip(*sorted((alphabetic | syllabic).items()), strict=True)
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as file:
        vectors = file.get_tensor("embeddings.word_embeddings.weight")[list(rows)]
    vectors -= vectors.mean(axis=0)
    return list(names), vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
