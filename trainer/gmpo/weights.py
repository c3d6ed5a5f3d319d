"""Local weights: loading them with a LoRA adapter, and sampling from them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model, load_peft_weights, set_peft_model_state_dict
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer, DynamicCache
from transformers.utils.logging import disable_progress_bar
from trl.trainer.utils import use_adapter

from keepworth.schemas.errors import InvalidError
from keepworth.schemas.settings.training import TrainingSettings
from keepworth.trainer.gmpo.prefix_tree import Tree, attend, packs
from keepworth.trainer.rollouts.endpoints import Messages, Model, Reply, Sample, Schemas

# Prompts are read a pack at a time. Their replies then grow together, which needs only the cache.
_PACKS_AT_ONCE = 8


@dataclass
class Weights:
    """`tuned` and `frozen` are models. They ignore a schema, since a grammar would bias the gradient."""

    model: Any
    tokenizer: Any
    pack_tokens: int

    @classmethod
    def load(cls, name: str, adapter: Path | None, settings: TrainingSettings) -> "Weights":
        """With no `adapter` to start from, a new one that changes nothing yet."""
        if torch.cuda.device_count() > 1:
            raise InvalidError("GMPO trains on one GPU; choose it with CUDA_VISIBLE_DEVICES.")
        gpu = torch.cuda.is_available()
        fast = gpu or torch.cpu.get_capabilities().get("avx512_bf16", False)
        bf16 = fast if settings.policy_bf16 is None else settings.policy_bf16
        attention = "tree" if bf16 and not gpu else "sdpa"
        AttentionInterface.register("tree", attend)
        disable_progress_bar()
        try:
            tokenizer = AutoTokenizer.from_pretrained(name)
            dtype = torch.bfloat16 if bf16 else torch.float32
            base = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, attn_implementation=attention)
            model = _adapted(base, adapter, settings)
        except (OSError, ValueError, re.error) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise InvalidError(f"The weights {name!r} or their adapter did not load ({cause}).") from None
        if any(type(layer).__name__ != "DynamicLayer" for layer in DynamicCache(config=base.config).layers):
            raise InvalidError(f"{name} has sliding-window or recurrent layers; GMPO needs full attention.")
        if not tokenizer.chat_template:
            raise InvalidError(f"{name} has no chat template; train its instruction-tuned version.")
        return cls(model.to("cuda" if gpu else "cpu"), tokenizer, settings.policy_pack_tokens)

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder, selected_adapters=["default"], save_embedding_layers=False)

    def restore(self, folder: Path) -> None:
        set_peft_model_state_dict(self.model, load_peft_weights(str(folder), device=str(self.model.device)))

    def encode(self, prompt: Messages) -> list[int]:
        return list(self.tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=False))

    def spell(self, tokens: list[int]) -> list[str]:
        return [self.tokenizer.decode([token]) for token in tokens]

    def tuned(
        self, prompts: Sequence[Messages], tokens: int, temperature: float = 0.0, schema: Schemas = None
    ) -> list[Reply]:
        return self.replies(self.sample([self.encode(prompt) for prompt in prompts], tokens, temperature))

    def frozen(
        self, prompts: Sequence[Messages], tokens: int, temperature: float = 0.0, schema: Schemas = None
    ) -> list[Reply]:
        with self.model.disable_adapter():
            return self.tuned(prompts, tokens, temperature)

    def other(self, adapter: Path) -> Model:
        """Another adapter on the same weights, as a model."""
        self.model.load_adapter(adapter, adapter.name)

        def complete(
            prompts: Sequence[Messages], tokens: int, temperature: float = 0.0, schema: Schemas = None
        ) -> list[Reply]:
            with use_adapter(self.model, adapter.name):
                return self.tuned(prompts, tokens, temperature)

        return complete

    def replies(self, samples: Sequence[Sample]) -> list[Reply]:
        texts = [self.tokenizer.decode(sample.completion, skip_special_tokens=True) for sample in samples]
        stops = self._stops()
        return [Reply(text, s.completion[-1] in stops, s) for text, s in zip(texts, samples, strict=True)]

    def sample(self, prompts: list[list[int]], tokens: int, temperature: float) -> list[Sample]:
        samples = [Sample(prompt, []) for prompt in prompts]
        training = self.model.training
        self.model.eval()  # In training mode, gradient checkpointing would drop the cache.
        with torch.no_grad():
            for pack in packs(prompts, _PACKS_AT_ONCE * self.pack_tokens):
                self._complete([samples[at] for at in pack], tokens, temperature)
        self.model.train(training)
        return samples

    def _complete(self, samples: list[Sample], tokens: int, temperature: float) -> None:
        tree, stops, caches = Tree(), self._stops(), []
        growing: list[tuple[Sample, int]] = []
        drawn: list[int] = []
        for pack in packs([sample.prompt for sample in samples], self.pack_tokens):
            part, cache = Tree(), DynamicCache()
            ends = [part.add(samples[at].prompt)[-1] for at in pack]
            drawn += _draw(*part.logits(self.model, ends, cache), temperature)
            growing += zip([samples[at] for at in pack], tree.join(part, ends), strict=True)
            caches.append(cache)
        cache = _joined(caches)
        del caches
        while True:
            for (sample, _), token in zip(growing, drawn, strict=True):
                sample.completion.append(token)
            growing = [
                (sample, tree.add(sample.completion[-1:], node)[0])
                for sample, node in growing
                if sample.completion[-1] not in stops and len(sample.completion) < tokens
            ]
            if not growing:
                return
            drawn = _draw(*tree.logits(self.model, [node for _, node in growing], cache), temperature)

    def _stops(self) -> set[int]:
        listed = self.model.generation_config.eos_token_id
        return {self.tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])}


def _joined(caches: Sequence[Any]) -> Any:
    joined = DynamicCache()
    for number, layers in enumerate(zip(*(cache.layers for cache in caches), strict=True)):
        keys, values = [layer.keys for layer in layers], [layer.values for layer in layers]
        joined.update(torch.cat(keys, dim=-2), torch.cat(values, dim=-2), number)
    return joined


def _adapted(base: Any, adapter: Path | None, settings: TrainingSettings) -> Any:
    torch.manual_seed(settings.train_seed)
    if adapter:
        return PeftModel.from_pretrained(base, adapter, is_trainable=True)
    rank, modules = settings.policy_rank, settings.policy_modules
    return get_peft_model(
        base, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=modules, task_type="CAUSAL_LM")
    )


def _draw(logits: torch.Tensor, rows: torch.Tensor, temperature: float) -> list[int]:
    if not temperature:
        return logits.argmax(-1)[rows].tolist()
    cumulative = (logits / temperature).softmax(-1).cumsum(-1)[rows]
    points = torch.rand(len(rows), 1, device=rows.device) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, points)[:, 0].tolist()
