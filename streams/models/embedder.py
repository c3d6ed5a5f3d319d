"""Text to vectors: a local ONNX model, or an OpenAI-compatible server."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from typing import Protocol

import msgspec
import numpy as np

from keepworth.schemas.errors import UnavailableError
from keepworth.schemas.settings.recall import RecallSettings
from keepworth.streams.failures import log
from keepworth.streams.index.base import Dense
from keepworth.streams.models.onnx import OnnxModel

EMBEDDED_CHARS = 2_000
CACHED_VECTORS = 8_192
_MAX_TEXTS_PER_REQUEST = 32
_MIN_CHARS = 16
_PLACEHOLDER = "."
_REFUSALS = (400, 403, 413, 422, 500)  # llama.cpp answers 500 to a text that is too long.


class Embedder(Protocol):
    """Safe to call from any thread. An outage raises `UnavailableError`."""

    @property
    def name(self) -> str:
        """Vectors of different names cannot be compared."""

    def embed(self, texts: Sequence[str]) -> Dense:
        """One unit vector a text."""


def open_embedder(settings: RecallSettings) -> Embedder:
    if settings.embedder_url:
        return CachingEmbedder(settings.embedder, EmbeddingServer(settings.embedder_url, settings).embed)
    return local_embedder(settings.embedder)


@cache
def local_embedder(name: str) -> Embedder:
    """Every store that a process opens shares one copy of the model."""
    return CachingEmbedder(name, OnnxModel(name).run)


class CachingEmbedder:
    """Embeds the start of each text, and remembers recent vectors under a hash, so that it holds no text."""

    def __init__(self, name: str, compute: Callable[[list[str]], Dense]) -> None:
        self.name = name
        self._compute = compute
        self._recent: OrderedDict[bytes, Dense] = OrderedDict()
        self._lock = threading.Lock()

    def embed(self, texts: Sequence[str]) -> Dense:
        starts = [text[:EMBEDDED_CHARS].strip() or _PLACEHOLDER for text in texts]  # Servers refuse "".
        keys = [blake2b(start.encode(), digest_size=16).digest() for start in starts]
        with self._lock:
            vectors = {key: self._recent[key] for key in keys if key in self._recent}
        if missing := {key: start for key, start in zip(keys, starts, strict=True) if key not in vectors}:
            fresh = self._compute(list(missing.values()))
            lengths = np.sqrt(np.square(fresh).sum(axis=1, keepdims=True))
            # Each is copied, so that one in the cache does not keep the others of its call in memory.
            vectors.update(zip(missing, map(np.copy, fresh / np.where(lengths, lengths, 1)), strict=True))
        self._remember(vectors)
        return np.array([vectors[key] for key in keys], dtype=np.float32)

    def _remember(self, vectors: dict[bytes, Dense]) -> None:
        with self._lock:
            for key, vector in vectors.items():
                self._recent[key] = vector
                self._recent.move_to_end(key)
            while len(self._recent) > CACHED_VECTORS:
                self._recent.popitem(last=False)


class _Embedding(msgspec.Struct):
    embedding: list[float]
    index: int | None = None  # Gemini leaves out a 0, and some servers give none.


class _Reply(msgspec.Struct):
    data: list[_Embedding]


def _place(reply: _Reply, at: int) -> int:
    numbered = any(item.index is not None for item in reply.data)
    return (reply.data[at].index or 0) if numbered else at


class _RefusedError(UnavailableError):
    """The server is up, and what it was sent may be to blame."""


class EmbeddingServer:
    """Servers limit the texts in a request and the tokens in a text, and none says how in a standard way.

    So a refused request is halved, and a refused text is cut in half, until the server takes it. One text
    must never stop the indexing of the rest.
    """

    def __init__(self, url: str, settings: RecallSettings) -> None:
        from keepworth.streams.models.connection import connect  # Spares the default the import of httpx.

        self._http = connect(url, settings.embedder_api_key, settings.timeout_s)
        self._model = settings.embedder
        self._texts_per_request = _MAX_TEXTS_PER_REQUEST

    def embed(self, texts: list[str]) -> Dense:
        parts, start = [], 0
        while some := texts[start : start + self._texts_per_request]:
            parts.append(self._embed_some(some)[0])
            start += len(some)
        return np.concatenate(parts)

    def _embed_some(self, texts: list[str]) -> tuple[Dense, bool]:
        """Also returns whether every text was taken whole."""
        with suppress(_RefusedError):
            return self._request(texts), True
        if len(texts) == 1:
            return self._embed_refused(texts[0]), False
        half = (len(texts) + 1) // 2
        (first, first_whole), (rest, rest_whole) = (
            self._embed_some(texts[:half]),
            self._embed_some(texts[half:]),
        )
        if whole := first_whole and rest_whole:  # No text was to blame, so their number was.
            self._texts_per_request = min(self._texts_per_request, half)
        return np.concatenate([first, rest]), whole

    def _embed_refused(self, text: str) -> Dense:
        """A server that refuses the placeholder too is out of order, and then nothing may be cut."""
        placeholder = self._request([_PLACEHOLDER])
        while True:
            with suppress(_RefusedError):  # The whole text goes first, since the fault may have passed.
                return self._request([text])
            if len(text := text[: len(text) // 2]) < _MIN_CHARS:
                log.warning(
                    "The embedding server refuses a text at any length; only its keywords will find it."
                )
                return placeholder

    def _request(self, texts: list[str]) -> Dense:
        import httpx

        kind = UnavailableError
        try:
            response = self._http.post("embeddings", json={"model": self._model, "input": texts})
            reply = msgspec.json.decode(response.raise_for_status().content, type=_Reply)
            found = {_place(reply, at): item.embedding for at, item in enumerate(reply.data)}
            return np.array([found[at] for at in range(len(texts))], dtype=np.float32)
        except httpx.HTTPStatusError as error:  # The body may quote a user's text, so it is left out.
            problem = f"answered {error.response.status_code} for the model {self._model}"
            kind = _RefusedError if error.response.status_code in _REFUSALS else kind
        except httpx.HTTPError as error:
            problem = f"is out of reach ({type(error).__name__})"
        except (ValueError, KeyError):
            problem = "did not answer with one vector for each text"
        raise kind(f"The embedding server {problem}; check `embedder_url` and `embedder`.")
