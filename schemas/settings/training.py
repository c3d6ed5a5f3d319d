"""Training: episodes, the two loops, the gate and the canary."""

from typing import Any, Literal

from pydantic import Field, HttpUrl, SecretStr

from keepworth.schemas.settings.governance import GovernanceSettings
from keepworth.schemas.settings.policy import PolicySettings
from keepworth.schemas.settings.store import Folder


class TrainingSettings(GovernanceSettings, PolicySettings):
    """The trainer runs production's rounds, fold and recall, so it takes their settings too."""

    adapters: Folder | None = Field(
        None, description="The folder of LoRA adapters, at the same path for vLLM; otherwise `DATA/adapters`."
    )
    train_episodes: int = Field(2000, ge=1, le=20_000, description="The most episodes that a run holds.")
    train_episodes_per_bank: int | None = Field(
        None, ge=1, description="The most episodes from a bank; otherwise an equal share, and at least 20."
    )
    train_questions: int = Field(
        500,
        ge=0,
        description="The most turns that the critic writes a question about, in banks with no target.",
    )
    train_recall_tokens: int = Field(400, ge=32, description="The `max_tokens` of a rollout's recall.")
    train_history_tokens: int = Field(
        16_000, ge=64, description="A longer history is cut to the snippets nearest the query."
    )
    train_snippets: int = Field(20, ge=1, description="How many snippets of a long history are kept.")
    train_group: int = Field(4, ge=2, le=64, description="Trajectories sampled for each episode.")
    train_seed: int = Field(0, ge=0, lt=2**31, description="The seed for batches and sampling.")
    held_out_share: float = Field(
        0.2, gt=0, le=0.4, description="The share of banks kept for the gate, and again for validation."
    )

    critic_url: HttpUrl | None = Field(
        None, description="The server that judges, diagnoses and rewrites; otherwise `llm_url`."
    )
    critic_model: str | None = Field(None, description="The critic's model.")
    critic_api_key: SecretStr | None = Field(None, description="The API key for `critic_url`.")
    critic_options: dict[str, Any] = Field({}, description="Like `llm_options`, for the critic.")
    answerer_url: HttpUrl | None = Field(
        None, description="The server of the frozen model that answers from memory; otherwise `llm_url`."
    )
    answerer_model: str | None = Field(None, description="The answering model.")
    answerer_api_key: SecretStr | None = Field(None, description="The API key for `answerer_url`.")
    answerer_options: dict[str, Any] = Field({}, description="Like `llm_options`, for the answering model.")
    answer_tokens: int = Field(128, ge=1, description="The longest answer in a rollout.")
    answered: bool = Field(
        True, description="Have a model answer in rollouts; otherwise a recalled memory must hold the target."
    )
    judged: bool = Field(True, description="Have the critic judge open answers and guideline compliance.")

    guideline_steps: int = Field(8, ge=1, description="The most rewrites in one run of MGI.")
    guideline_batch: int = Field(8, ge=1, description="Episodes rolled out for each rewrite.")
    guideline_validation: int = Field(100, ge=1, description="Episodes on which each rewrite is validated.")
    guideline_patience: int = Field(3, ge=1, description="Stop after this many rewrites without a gain.")
    guideline_calls: int = Field(20_000, ge=1, description="MGI's budget of model calls, without the gate's.")
    guideline_contrast: bool = Field(True, description="Show the critic a right trajectory beside the wrong.")
    guideline_tokens: int = Field(800, ge=32, le=8000, description="The longest guideline that MGI accepts.")

    policy_model: str | None = Field(
        None, description="The weights to train: a Hugging Face name or a folder; otherwise `llm_model`."
    )
    policy_prompt: Literal["round", "turn"] = Field(
        "round", description="How a new adapter is asked: JSON for a `round`, or one word for each `turn`."
    )
    policy_credit: Literal["turn", "trajectory"] = Field(
        "turn", description="Reward the decision on each `turn`, or share the `trajectory`'s as in the paper."
    )
    policy_steps: int = Field(100, ge=0, description="Batches of rollouts in one run of GMPO.")
    policy_batch: int = Field(4, ge=1, description="Episodes in each batch, or logged rounds in the warm-up.")
    policy_updates: int = Field(
        1, ge=1, description="Updates from each batch; clipping acts after the first."
    )
    policy_learning_rate: float = Field(1e-5, gt=0, description="GMPO's first rate, which falls to 0.")
    policy_answer_share: float = Field(0.5, ge=0, le=1, description="λ, the answer's share of the reward.")
    policy_clip: float = Field(0.2, gt=0, lt=1, description="The clipping range of the probability ratio.")
    policy_kl: float = Field(0.001, ge=0, description="The weight of the KL term.")
    policy_rank: int = Field(16, ge=1, le=512, description="The rank of a new LoRA adapter.")
    policy_modules: str = Field(
        "all-linear", description="The modules of a new adapter: `all-linear`, or a regular expression."
    )
    policy_warmup_steps: int = Field(0, ge=0, description="Supervised steps on logged edits, before GMPO.")
    policy_warmup_learning_rate: float = Field(2e-4, gt=0, description="The warm-up's learning rate.")
    policy_pack_tokens: int = Field(8192, ge=64, description="Tokens in one forward pass; bounds memory.")
    policy_bf16: bool | None = Field(
        None, description="Hold the weights in bf16; otherwise on a GPU, or a CPU with bf16 instructions."
    )
    policy_sampler_url: HttpUrl | None = Field(
        None, description="A vLLM server of the trainer's own to sample from; otherwise transformers."
    )

    gate_banks: int = Field(
        20,
        ge=5,
        description="The fewest banks on which a canary decides, and banks or conversations for the gate.",
    )
    gate_confidence: float = Field(0.95, ge=0.8, le=0.999, description="The confidence of their intervals.")
    canary_share: float = Field(
        0.1, gt=0, le=1, description="The share of banks on which `train watch` tries a release; 1 is all."
    )
    canary_s: float = Field(86_400, ge=0, description="How long a canary runs before it can be promoted.")
    watch_poll_s: float = Field(900, gt=0, description="How often `train watch` reads the journal.")
    watch_outcomes: int = Field(
        200, ge=1, description="New outcomes that a loop needs; twenty turns of users count as one."
    )
    watch_policy_s: float = Field(21_600, ge=0, description="The interval of the fast loop, GMPO.")
    watch_guideline_s: float = Field(604_800, ge=0, description="The interval of the slow loop, MGI.")
    watch_rise: float = Field(
        0.1, gt=0, description="A rise in failures or corrections per outcome that starts MGI early."
    )
