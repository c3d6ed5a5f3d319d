"""Trains the judge: a low-rank adapter on the sentence encoder, for the kind of a text and for pairs."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from rich.progress import track
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer, get_linear_schedule_with_warmup

from keepworth.processors.policy.extractive.classifier import (
    FORGETTING_KINDS,
    HEADS,
    RELATIONS,
    Reading,
    as_judged,
)
from keepworth.processors.policy.extractive.network import Vector
from keepworth.trainer.writer.examples import Example, Pair, Regret, rambles, spliced
from keepworth.trainer.writer.network import batches

MODEL = "sentence-transformers/all-MiniLM-L6-v2"  # The encoder, before it was quantised.
_RANK, _EPOCHS, _BATCH, _RATE, _MAX_TOKENS = 16, 3, 32, 1.5e-3, 80
_MASKED_TOKENS, _SMOOTHING, _MISMATCHED = 0.04, 0.02, 0.3
_EASY_FROM, _EASY_SHARE = 0.9, 0.35  # The judge is seldom asked about what is clear at a glance.
_PAIR_WEIGHT = 2.5
_KINDS = HEADS["kind"]


class Case(NamedTuple):
    """One text or two. `right` has the columns that would be right for one, or the relation asked of two."""

    texts: tuple[str, ...]
    right: list[int]
    holds: bool = True


class Judge(torch.nn.Module):
    """The encoder, frozen, with an adapter on each of its layers, and one more layer for the logits."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.encoder = AutoModel.from_pretrained(
            MODEL,
            add_pooling_layer=False,
            dtype=torch.bfloat16,
            hidden_dropout_prob=0,
            attention_probs_dropout_prob=0,
        )
        # It adapts the encoder in place.
        get_peft_model(
            self.encoder,
            LoraConfig(r=_RANK, lora_alpha=_RANK, target_modules=["query", "key", "value", "dense"]),
        )
        self.head = torch.nn.Linear(self.encoder.config.hidden_size, len(_KINDS) + len(RELATIONS))

    def forward(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            states = self.encoder(**inputs).last_hidden_state
        present = inputs["attention_mask"][..., None]
        logits: torch.Tensor = self.head((states.float() * present).sum(dim=1) / present.sum(dim=1))
        return logits

    def factors(self) -> dict[str, tuple[Vector, Vector]]:
        """Each adapted layer's two factors, and under "head" the last layer and its bias."""
        fitted = {
            name: (layer.lora_A["default"].weight.T, layer.lora_B["default"].weight.T)
            for name, layer in self.encoder.named_modules()
            if hasattr(layer, "lora_A")
        } | {"head": (self.head.weight.T, self.head.bias)}
        return {
            name: (first.detach().numpy(), second.detach().numpy())
            for name, (first, second) in fitted.items()
        }


def fit_judge(
    examples: Sequence[Example],
    regrets: Sequence[Regret],
    pairs: Sequence[Pair],
    glance: Callable[[str], Reading],
) -> Judge:
    """It learns only from the English data."""
    examples = [each._replace(language="en") for each in examples if glance(each.text).language == "en"]
    regrets = [each for each in regrets if each.language == "en"]
    pairs = [each for each in pairs if glance(each.later).language == "en"]
    judge, epochs = Judge(), (_cases(examples, regrets, pairs, glance, epoch) for epoch in range(_EPOCHS))
    steps = [step for cases in epochs for step in _steps(cases, judge.tokenizer)]
    trained = [each for each in judge.parameters() if each.requires_grad]
    optimiser = torch.optim.AdamW(trained, _RATE, fused=True)
    schedule = get_linear_schedule_with_warmup(optimiser, len(steps) // 15, len(steps))
    for cases, inputs in track(steps, "Training the judge"):
        _loss(judge(inputs), cases).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    return judge


def _loss(logits: torch.Tensor, cases: list[Case]) -> torch.Tensor:
    right = torch.tensor([[column in case.right for column in range(logits.shape[1])] for case in cases])
    kinds = logits[:, : len(_KINDS)].log_softmax(dim=1)
    of_kind = -kinds.masked_fill(~right[:, : len(_KINDS)], -1e4).logsumexp(dim=1) - _SMOOTHING * kinds.mean(
        dim=1
    )
    holds = torch.tensor([abs(case.holds - _SMOOTHING / 2) for case in cases])
    of_pair = functional.binary_cross_entropy_with_logits(
        (logits * right).sum(dim=1), holds, reduction="none"
    )
    return torch.where(
        torch.tensor([len(case.texts) == 1 for case in cases]), of_kind, _PAIR_WEIGHT * of_pair
    ).mean()


def _steps(cases: list[Case], tokenizer: Any) -> Iterator[tuple[list[Case], dict[str, torch.Tensor]]]:
    """A few tokens are masked, so that no verdict rests on one word."""
    encoded = [
        tokenizer(*map(as_judged, case.texts), truncation=True, max_length=_MAX_TOKENS) for case in cases
    ]
    lengths = np.array([len(each["input_ids"]) for each in encoded])
    for rows in batches(lengths, _BATCH, np.random.default_rng(len(cases))):
        inputs = dict(tokenizer.pad([encoded[row] for row in rows], return_tensors="pt"))
        ids = inputs["input_ids"]
        ids[(torch.rand(ids.shape) < _MASKED_TOKENS) & (ids > tokenizer.mask_token_id)] = (
            tokenizer.mask_token_id
        )
        yield [cases[row] for row in rows], inputs


def _cases(
    examples: Sequence[Example],
    regrets: Sequence[Regret],
    pairs: Sequence[Pair],
    glance: Callable[[str], Reading],
    epoch: int,
) -> list[Case]:
    """Each epoch draws its own. An example's weight is its chance of being drawn."""
    draw, cases = random.Random(epoch), []
    taught = [each for each in examples if "kind" in each.labels]
    longer = [each._replace(weight=0.4 if _is_request(each) else 0.12) for each in spliced(taught, epoch)]
    longer += rambles(taught, epoch)
    for each in (*taught, *longer):
        is_easy = not _is_request(each) and glance(each.text).chance(*each.labels["kind"]) > _EASY_FROM
        if draw.random() < each.weight * (_EASY_SHARE if is_easy else 1.0):
            cases.append(Case((each.text,), [_KINDS.index(kind) for kind in each.labels["kind"]]))
    forgets, replaces = ([len(_KINDS) + at] for at in range(len(RELATIONS)))
    others = [each.text for each in taught if not _is_request(each)]
    for regret in 2 * [each for each in regrets if each.kind == "forget_topic"]:
        said = (
            draw.sample([regret.earlier, draw.choice(others)], 2) if draw.random() < 0.4 else [regret.earlier]
        )
        cases.append(Case((". ".join(said), regret.request), forgets))
        wrong = draw.choice(regrets).earlier, ". ".join(draw.choices(others, k=len(said)))
        if (text := draw.choice(wrong)) != regret.earlier:
            cases.append(Case((text, regret.request), forgets, False))
    for pair in pairs:
        cases.append(Case((pair.earlier, pair.later), replaces, pair.replaces))
        if draw.random() < _MISMATCHED:
            cases.append(Case((draw.choice(pairs).earlier, pair.later), replaces, False))
    return cases


def _is_request(example: Example) -> bool:
    return example.labels["kind"][0] in FORGETTING_KINDS
