"""A small transformer in ONNX form, from a folder or the Hugging Face hub. It loads at first use."""

import errno
import os
import re
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import numpy as np

from keepworth.schemas.errors import InvalidError, UnavailableError
from keepworth.streams.index.base import Dense
from keepworth.streams.stages.runner import map_in_threads

MAX_TOKENS = 256
_BATCH_TOKENS = 512
_MAX_THREADS, _TOKENS_PER_THREAD = 4, 150
_INPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_TEXTS_AT_ONCE = 256  # Bounds the memory for their tokens' vectors.


class OnnxModel:
    """An encoder gives a text the mean of its tokens' vectors, and a classifier gives it its logits.

    `graph` is a serialised model that runs in place of the named one, and borrows its weights.
    """

    def __init__(self, name: str, graph: bytes = b"") -> None:
        source, _, file = name.rpartition(":") if name.endswith(".onnx") else ("", "", "")
        self._source, self._file = (source, file) if source else (name, "onnx/model.onnx")
        self._graph, self._loading = graph, threading.Lock()
        # An int8 model scales activations over its whole input, so texts in a batch would affect each other.
        self._batch_tokens = 0 if re.search("q|int8", Path(self._file).name) else _BATCH_TOKENS

    def run(self, texts: Sequence[str] | Sequence[tuple[str, str]]) -> Dense:
        """One row for each text or pair, which does not depend on the others."""
        starts = range(0, len(texts), _TEXTS_AT_ONCE)
        return np.concatenate([self._run(texts[start : start + _TEXTS_AT_ONCE]) for start in starts])

    def _run(self, texts: Sequence[str] | Sequence[tuple[str, str]]) -> Dense:
        """All are pooled in one call, since after each call NumPy may have to wait for the GIL."""
        with self._loading:
            tokenizer, _, _ = self._loaded
        encodings = [tokenizer.encode(*((text,) if isinstance(text, str) else text)) for text in texts]
        order = sorted(range(len(texts)), key=lambda at: -len(encodings[at]))
        batches = list(self._batches([encodings[at] for at in order]))
        threads = min(sum(map(len, encodings)) // _TOKENS_PER_THREAD, os.cpu_count() or 1, _MAX_THREADS)
        outputs = chain.from_iterable(map_in_threads("onnx", self._infer, batches, threads))
        by_text = [rows for _, rows in sorted(zip(order, outputs, strict=True))]
        sizes = list(map(len, by_text))
        sums = np.add.reduceat(np.concatenate(by_text), [0, *accumulate(sizes[:-1])])
        return np.asarray(sums / np.array(sizes, np.float32)[:, None])

    def _batches(self, longest_first: list[Any]) -> Iterator[list[Any]]:
        start = 0
        while start < len(longest_first):
            size = max(1, self._batch_tokens // max(1, len(longest_first[start])))
            yield longest_first[start : start + size]
            start += size

    def _infer(self, batch: list[Any]) -> list[Dense]:
        """For each text, a row for each of its tokens or one for the whole."""
        _, session, inputs = self._loaded
        for encoding in batch[1:]:
            encoding.pad(len(batch[0]))
        feed = {name: np.array([getattr(each, _INPUTS[name]) for each in batch], np.int64) for name in inputs}
        outputs = session.run(None, feed)[0]
        if outputs.ndim == 2:
            return list(outputs[:, None])
        return [rows[: sum(text.attention_mask)] for rows, text in zip(outputs, batch, strict=True)]

    @cached_property
    def _loaded(self) -> tuple[Any, Any, list[str]]:
        for switch in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):  # Both are read on import.
            os.environ.setdefault(switch, "1")
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Short texts gain more from running side by side.
        vocabulary, weights = self._find("tokenizer.json"), self._find(self._file)
        try:
            tokenizer = Tokenizer.from_file(vocabulary)
            model = self._graph + _only_weights(Path(weights)) if self._graph else weights
            session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # Neither library raises anything more specific.
            raise InvalidError(f"The model {self._source} cannot be loaded: {error}") from error
        tokenizer.no_padding()
        tokenizer.enable_truncation(MAX_TOKENS)
        return tokenizer, session, [given.name for given in session.get_inputs()]

    def _find(self, file: str) -> str:
        if (folder := Path(self._source).expanduser()).is_dir():
            return str(folder / file)
        from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

        try:
            cached = try_to_load_from_cache(self._source, file)
            if isinstance(cached, str):
                return cached
            Path(constants.HF_HUB_CACHE).mkdir(parents=True, exist_ok=True)
            return hf_hub_download(self._source, file)
        except Exception as error:  # The hub's client lets its HTTP library's errors through.
            if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
                raise UnavailableError(
                    f"The model {self._source} cannot be stored in {constants.HF_HUB_CACHE} "
                    f"({error.strerror}); set HF_HOME to a folder that you can write to."
                ) from error
            raise UnavailableError(
                f"{file} of the model {self._source} could not be downloaded from huggingface.co "
                f"({type(error).__name__}); check the name and the network, or name a folder that holds it."
            ) from error


def _only_weights(file: Path) -> bytes:
    """A model's file without all else. Protobuf merges messages that are joined, so a graph can take them."""
    from google.protobuf import descriptor_pb2, message_factory

    schema = descriptor_pb2.FileDescriptorProto(name="weights.proto")
    graph, model = schema.message_type.add(name="Graph"), schema.message_type.add(name="Model")
    graph.field.add(name="initializer", number=5, type="TYPE_BYTES", label="LABEL_REPEATED")
    model.field.add(name="graph", number=7, type="TYPE_MESSAGE", type_name="Graph")
    found = message_factory.GetMessages([schema])["Model"].FromString(file.read_bytes())
    found.DiscardUnknownFields()
    return bytes(found.SerializeToString())
