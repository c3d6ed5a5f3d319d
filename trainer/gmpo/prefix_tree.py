"""Many conversations in one forward pass, as a tree of tokens in which a shared prefix is computed once.

Every round opens with the same rules and guideline, and a group's first rounds are the same throughout.
Each token attends to its ancestors alone, so the result equals that of separate passes.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from keepworth.trainer.rollouts.endpoints import Sample

ROOT = -1
_PLAIN_SCORES = 1 << 21


class Tree:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.children: dict[tuple[int, int], int] = {}
        self._lineages: list[int] = []  # A bit for the node and each of its ancestors.
        self._computed = 0

    def add(self, tokens: Sequence[int], node: int = ROOT) -> list[int]:
        """The nodes of these tokens, as a path down from `node`."""
        path = []
        for token in tokens:
            child = self.children.setdefault((node, token), len(self.tokens))
            if child == len(self.tokens):
                self.tokens.append(token)
                self._lineages.append((0 if node == ROOT else self._lineages[node]) | 1 << child)
            path.append(node := child)
        return path

    def join(self, other: "Tree", ends: Sequence[int]) -> list[int]:
        """Take in a tree that has been run, to grow it from these nodes alone. Returns their new numbers."""
        start = len(self.tokens)
        self.tokens += other.tokens
        self._lineages += [0] * len(other.tokens)
        for node in ends:
            self._lineages[start + node] = other._lineages[node] << start
        self._computed = len(self.tokens)
        return [start + node for node in ends]

    def logits(self, model: Any, nodes: Sequence[int], cache: Any = None) -> tuple[Tensor, Tensor]:
        """Run the nodes added since the last call. Returns distinct rows of logits, and each node's row."""
        start, self._computed = self._computed, len(self.tokens)
        fresh, device = self._lineages[start:], model.device
        wanted, rows = torch.tensor(nodes, device=device).unique(return_inverse=True)
        # On a CPU, the adapter's own products would otherwise run in fp32, at half the speed.
        with torch.autocast("cpu", enabled=device.type == "cpu" and model.dtype == torch.bfloat16):
            output = model(
                input_ids=torch.tensor([self.tokens[start:]], device=device),
                position_ids=torch.tensor([[lineage.bit_count() - 1 for lineage in fresh]], device=device),
                attention_mask=self._mask(fresh, model),
                past_key_values=cache,
                use_cache=cache is not None,
                logits_to_keep=wanted - start,
            )
        return output.logits[0].float(), rows

    def _mask(self, lineages: Sequence[int], model: Any) -> Tensor:
        width = len(self.tokens) // 8 + 1
        packed = np.frombuffer(b"".join(lineage.to_bytes(width, "little") for lineage in lineages), np.uint8)
        bits = np.unpackbits(packed.reshape(-1, width), axis=1, count=len(self.tokens), bitorder="little")
        hidden = torch.from_numpy(bits).to(model.device) == 0
        mask = torch.zeros(hidden.shape, dtype=model.dtype, device=model.device)
        return mask.masked_fill_(hidden, torch.finfo(model.dtype).min)[None, None]


def packs(sequences: Sequence[list[int]], tokens: int) -> Iterator[list[int]]:
    """Positions in `sequences`, grouped so that a tree has at most `tokens` nodes, or one longer sequence."""
    pack: list[int] = []
    size = 0
    for at in sorted(range(len(sequences)), key=sequences.__getitem__):
        shared = _shared(sequences[pack[-1]], sequences[at]) if pack else 0
        added = len(sequences[at]) - shared
        if pack and added and size + added > tokens:
            yield pack
            pack, size, added = [], 0, len(sequences[at])
        pack.append(at)
        size += added
    if pack:
        yield pack


def _shared(one: Sequence[int], other: Sequence[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def packed(samples: Sequence[Sample], tokens: int) -> Iterator[list[int]]:
    return packs([sample.prompt + sample.completion for sample in samples], tokens)


def log_probabilities(model: Any, samples: Sequence[Sample]) -> list[Tensor]:
    """For each sample, the log-probability of each completion token."""
    tree = Tree()
    paths = [tree.add(s.prompt + s.completion[:-1])[len(s.prompt) - 1 :] for s in samples]
    logits, rows = tree.logits(model, [node for path in paths for node in path])
    chosen = torch.tensor([token for sample in samples for token in sample.completion], device=rows.device)
    return list(logits.log_softmax(-1)[rows, chosen].split([len(path) for path in paths]))


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """On a CPU in bf16, two plain products beat torch's fused kernel while the scores fit the cache."""
    batch, heads, length, width = query.shape
    plain = query.is_cpu and value.dtype == torch.bfloat16 and length * key.size(2) <= _PLAIN_SCORES
    if mask is None or not plain:
        return sdpa_attention_forward(module, query, key, value, mask, **options)[0], None
    grouped = (query * options["scaling"]).reshape(batch, key.size(1), -1, width)
    scores = (grouped @ key.mT).view(batch, heads, length, -1).add_(mask).softmax(-1)
    mixed = scores.view(batch, key.size(1), -1, key.size(2)) @ value
    return mixed.view(batch, heads, length, -1).transpose(1, 2), None
