"""A multilingual model's word pieces and their embeddings. Only training downloads it."""

import json
import re
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModel

from keepworth.processors.policy.extractive.network import Vector

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_COMMONEST_ALPHABETIC = 85_000
_START, _END = 0, 2  # The tokens around a text.
_BATCH, _MEANING_WIDTH = 512, 256
# Latin, Greek, Cyrillic, Hebrew, Arabic, Devanagari and Thai, without digits but 0.
_ALPHABETIC = re.compile("[!-0:-\u052f\u0590-\u06ff\u0900-\u097f\u0e00-\u0e7f\u1e00-\u1eff▁]+")
# Kana, Han and Hangul. Their pieces are rare by the model's counts, and each is a whole word.
_SYLLABIC = re.compile("▁?[\u3001-\u30ff\u4e00-\u9fff\uac00-\ud7af]{1,4}")


def load_pieces() -> tuple[list[str], Vector]:
    """The pieces in lower case, sorted, and a vector of unit length for each.

    Half of it is the model's embedding, which knows grammar. Half is what the whole model makes of the piece
    alone, which agrees better across languages.
    """
    listed = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_bytes())["model"]["vocab"]
    alphabetic: dict[str, int] = {}
    syllabic: dict[str, int] = {}
    for row, (piece, _) in enumerate(listed):  # The commonest come first.
        if _SYLLABIC.fullmatch(piece):
            syllabic[piece] = row
        elif _ALPHABETIC.fullmatch(piece) and len(alphabetic) < _COMMONEST_ALPHABETIC:
            alphabetic.setdefault(piece.lower(), row)
    names, rows = zip(*sorted((alphabetic | syllabic).items()), strict=True)
    model = AutoModel.from_pretrained(MODEL, dtype=torch.bfloat16).requires_grad_(False)
    embedded = model.get_input_embeddings()(torch.tensor(rows)).float().numpy()
    texts = torch.tensor([[_START, row, _END] for row in rows]).split(_BATCH)
    read = torch.cat([model(each).last_hidden_state.float().mean(dim=1) for each in texts]).numpy()
    halves = _unit(embedded - embedded.mean(axis=0)), _evened(_unit(read - read.mean(axis=0)))
    return list(names), _unit(np.hstack(halves))


def _evened(vectors: Vector) -> Vector:
    """A few directions hold most of the variance, and would drown out the others."""
    _, spreads, axes = np.linalg.svd(vectors[::5], full_matrices=False)
    return _unit(vectors @ axes[:_MEANING_WIDTH].T / np.sqrt(spreads[:_MEANING_WIDTH]))


def _unit(vectors: Vector) -> Vector:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
