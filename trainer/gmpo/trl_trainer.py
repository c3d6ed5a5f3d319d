"""trl's GRPO, on trajectories of several independent conversations, with an advantage for each token.

trl supplies the clipped objective with its KL term, the optimiser, checkpoints and vLLM's weight updates.
Its own multi-turn support grows one sequence, in which a later round would see the earlier chunks.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from transformers import PrinterCallback
from trl import GRPOConfig, GRPOTrainer
from trl.trainer.utils import pad, use_adapter

from keepworth.schemas.settings.training import TrainingSettings
from keepworth.trainer.data.episodes import Episode
from keepworth.trainer.gmpo.credit import Credited
from keepworth.trainer.gmpo.prefix_tree import log_probabilities, packed
from keepworth.trainer.gmpo.weights import Weights
from keepworth.trainer.rollouts.endpoints import Messages, Model, Reply, Sample, Schemas

CHECKPOINT_STEPS = 5
Batch = dict[str, Tensor]
RollOut = Callable[[Model, list[Episode]], list[Credited]]


class GmpoTrainer(GRPOTrainer):  # type: ignore[misc]
    """`roll_out` is handed each episode once for every member of its group, and gives what to learn."""

    def __init__(
        self,
        weights: Weights,
        episodes: Sequence[Episode],
        roll_out: RollOut,
        settings: TrainingSettings,
        folder: Path,
    ) -> None:
        super().__init__(
            model=weights.model,
            processing_class=weights.tokenizer,
            reward_funcs=[roll_out],  # trl insists on one, and only its own rollouts would call it.
            args=_config(settings, min(settings.policy_batch, len(episodes)), folder),
            train_dataset=Dataset.from_dict({"episode": list(range(len(episodes)))}),
        )
        self.remove_callback(PrinterCallback)
        self._weights, self._episodes, self._roll_out = weights, episodes, roll_out
        self._batches: list[Batch] = []

    def training_step(
        self, model: Any, inputs: list[dict[str, int]], num_items_in_batch: Any = None
    ) -> Tensor:
        if self.state.global_step % self.num_iterations == 0:
            episodes = [self._episodes[row["episode"]] for row in inputs]
            self._batches = self.batches(self._roll_out(self._write, episodes))
        return self.accumulate(self._batches)

    def batches(self, rounds: Sequence[Credited]) -> list[Batch]:
        """One row a conversation, in packs that fit a forward pass. The loss is a mean over all tokens."""
        samples = [sample for sample, _ in rounds]
        tokens = sum(len(sample.completion) for sample in samples)
        return [
            self._batch([rounds[at] for at in pack], tokens)
            for pack in packed(samples, self._weights.pack_tokens)
        ]

    def accumulate(self, batches: Sequence[Batch]) -> Tensor:
        """Add the objective's gradient to the adapter's, and return the loss."""
        self.model.train()
        self.current_gradient_accumulation_steps = 1
        total = torch.zeros((), device=self.accelerator.device)
        for batch in batches:
            loss = self._compute_loss(self.model, batch)
            self.accelerator.backward(loss)
            total += loss.detach()
        return total

    @torch.no_grad()
    def _batch(self, rounds: Sequence[Credited], tokens: int) -> Batch:
        samples = [sample for sample, _ in rounds]
        batch = {
            "prompt_ids": _padded([sample.prompt for sample in samples], "left"),
            "prompt_mask": _padded([[1] * len(sample.prompt) for sample in samples], "left"),
            "completion_ids": _padded([sample.completion for sample in samples]),
            "completion_mask": _padded([[1] * len(sample.completion) for sample in samples]),
            "advantages": _padded([advantages for _, advantages in rounds]),
            "num_items_in_batch": torch.tensor(tokens),
        }
        if self.use_vllm:
            batch["sampling_per_token_logps"] = _padded([sample.logprobs or [] for sample in samples])
        if self.num_iterations > 1:
            batch["old_per_token_logps"] = pad(log_probabilities(self.model, samples))
        if self.beta:  # The reference is the adapter as this run found it, which trl has copied.
            with use_adapter(self.model, "ref" if "ref" in self.model.peft_config else None):
                batch["ref_per_token_logps"] = pad(log_probabilities(self.model, samples))
        return {name: value.to(self.accelerator.device) for name, value in batch.items()}

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Tensor, attention_mask: Tensor, logits_to_keep: int, **_: Any
    ) -> tuple[Tensor, Tensor, None]:
        cut = input_ids.size(1) - logits_to_keep
        samples = [
            Sample(ids[:cut][real[:cut]].tolist(), ids[cut:][real[cut:]].tolist())
            for ids, real in zip(input_ids.cpu(), attention_mask.bool().cpu(), strict=True)
        ]
        chosen = pad(log_probabilities(model, samples))
        return chosen, torch.zeros_like(chosen), None  # trl only logs the entropies.

    def _send_telemetry(self) -> None:
        """trl would report each run to its makers."""

    def _write(
        self, prompts: Sequence[Messages], tokens: int, temperature: float = 0.0, schema: Schemas = None
    ) -> list[Reply]:
        if not self.use_vllm:
            return self._weights.tuned(prompts, tokens, temperature)
        encoded = [self._weights.encode(prompt) for prompt in prompts]
        # One completion a prompt: trl would otherwise assume that a group's memories never diverge.
        completions, logprobs, _ = self._generate_single_turn(encoded, None, 1)
        return self._weights.replies(list(map(Sample, encoded, completions, logprobs)))


def _padded(rows: Sequence[Sequence[float]], side: str = "right") -> Tensor:
    padded: Tensor = pad([torch.tensor(row) for row in rows], padding_side=side)
    return padded


def _config(settings: TrainingSettings, episodes: int, folder: Path) -> Any:
    gpu, sampler = torch.cuda.is_available(), settings.policy_sampler_url
    return GRPOConfig(
        output_dir=str(folder),
        max_steps=settings.policy_steps * settings.policy_updates,
        num_iterations=settings.policy_updates,
        num_generations=settings.train_group,
        per_device_train_batch_size=episodes * settings.train_group,
        max_completion_length=settings.llm_reply_tokens,
        learning_rate=settings.policy_learning_rate,
        lr_scheduler_type="linear",
        loss_type="dapo",  # trl's name for the mean over all of a batch's tokens.
        epsilon=settings.policy_clip,
        beta=settings.policy_kl,
        use_bias_correction_kl=False,
        disable_dropout=True,
        seed=settings.train_seed,
        use_cpu=not gpu,
        bf16=False,  # Frozen weights keep the type they were loaded in, and the adapter is fp32.
        gradient_checkpointing=gpu,
        dataloader_pin_memory=False,
        use_vllm=sampler is not None,
        vllm_mode="server",
        vllm_server_base_url=sampler and str(sampler).rstrip("/").removesuffix("/v1"),
        vllm_importance_sampling_mode="token_truncate",
        save_steps=CHECKPOINT_STEPS * settings.policy_updates,
        save_total_limit=2,
        logging_steps=settings.policy_updates,
        report_to="none",
        disable_tqdm=True,
    )
