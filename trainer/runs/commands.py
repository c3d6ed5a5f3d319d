"""The ways to make a release: induce a guideline, train an adapter, or bring a candidate to the gate."""

import shutil
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

import httpx

from keepworth.calls.releases import ShowRelease
from keepworth.processors.text.tokens import estimate_tokens
from keepworth.schemas.addresses import is_loopback
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.settings import Settings
from keepworth.streams.index.releases import adapter_folder
from keepworth.trainer.mgi.loop import Induction
from keepworth.trainer.rollouts.background import by_a_model
from keepworth.trainer.rollouts.endpoints import Adapted, Model
from keepworth.trainer.runs.run import ReleaseCandidate, Run, RunResult, Show, needed, running
from keepworth.trainer.runs.workspace import PublicSet, Store

if TYPE_CHECKING:
    from keepworth.trainer.gmpo.weights import Weights

_ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")


def train_guideline(store: Store, show: Show, public: PublicSet | None = None) -> RunResult:
    with running(store, "guideline", public, show) as run:
        writer, rollouts = run.served(run.start), run.rollouts()
        run.require("train", "validation")
        induction = Induction(run.dataset, writer, needed(run.servers.critic), rollouts, run.curves)
        progress = induction.run(run.start.guideline, run.servers.budget, run.folder / "progress.json")
        note = f"{progress.stopped} MGI made {progress.calls:,} model calls."
        if len(progress.kept) < 2:
            return run.finish(f"{note} No rewrite beat the live guideline.", progress.drafts)
        best = progress.kept[-1]
        candidate, bare = replace(run.start, guideline=best.guideline), ReleaseCandidate(best.guideline)
        # The adapter was trained under the old guideline, and has to earn its place under the new one.
        if candidate.adapter and induction.validate(best.guideline, run.served(bare)) > (best.score or 0):
            candidate, note = bare, f"{note} The new guideline does better without the adapter."
        return run.publish(candidate, run.gate(candidate, rollouts), progress.drafts, note)


def train_policy(store: Store, show: Show, public: PublicSet | None = None) -> RunResult:
    settings = store.settings
    if not (name := settings.policy_model or settings.llm_model):
        raise InvalidError("Name the weights to train with KEEPWORTH_POLICY_MODEL.")
    if not (settings.policy_steps or settings.policy_warmup_steps):
        raise InvalidError(
            "`policy_steps` and `policy_warmup_steps` are both 0, so there is nothing to train."
        )
    _require_own_sampler(settings)
    with running(store, "policy", public, show) as run:
        run.require("train")
        if run.live.adapter and run.live.base_model != name and not run.servers.policy:
            raise InvalidError(
                f"The live adapter was trained on {run.live.base_model}, so it cannot run on {name}; "
                "set KEEPWORTH_LLM_URL to its server, or roll the release back."
            )
        from keepworth.trainer.gmpo import loop
        from keepworth.trainer.gmpo.weights import Weights

        show("Loading the weights")
        form, start = settings.policy_prompt, run.start
        if (start.base_model, start.prompt) != (name, form):
            start = ReleaseCandidate(start.guideline)
        weights = Weights.load(name, run.adapter_path(start), settings)
        rollouts, warm = run.rollouts(weights.frozen), None
        if not start.adapter:  # Imitating older rounds would undo what an adapter has learned.
            warm = loop.warm(weights, start.guideline, run.dataset, rollouts, run.folder, run.curves)
        loop.optimise(weights, start.guideline, run.dataset.split("train"), rollouts, run.folder, run.curves)
        weights.save(run.folder / "adapter")
        candidate = replace(
            start, adapter=_install(run, run.folder / "adapter"), base_model=name, prompt=form
        )
        writers = None if run.servers.policy else (_live_writer(run, weights), Adapted(weights.tuned, form))
        warmed = Adapted(weights.other(warm), form) if warm and settings.policy_steps else None
        return run.publish(candidate, run.gate(candidate, rollouts, writers, warmed=warmed), [])


def _live_writer(run: Run, weights: "Weights") -> Model | None:
    """What a candidate must beat when there is no server. None is the default writer."""
    if adapter := run.adapter_path(run.live):
        return Adapted(weights.other(adapter), run.live.prompt)
    return weights.frozen if by_a_model(run.dataset.demonstrations) else None


def gate_guideline(store: Store, show: Show, guideline: str, public: PublicSet | None = None) -> RunResult:
    """Compare a guideline that a person wrote with the live one."""
    limit = store.settings.guideline_tokens
    if not guideline.strip() or estimate_tokens(guideline) > limit:
        raise InvalidError(
            f"A guideline must have from 1 to {limit:,} tokens, the setting `guideline_tokens`."
        )
    with running(store, "gate", public, show) as run:
        live, written = (
            set(map(str.strip, text.strip().splitlines())) for text in (run.live.guideline, guideline)
        )
        adds = written != live and all(line in guideline for line in live)
        return _gate(run, replace(run.start, guideline=guideline.strip()), own_rule=adds)


def gate_release(store: Store, show: Show, name: str, public: PublicSet | None = None) -> RunResult:
    """Compare an earlier candidate with what is live now. The verdict goes into a new release."""
    release = store.call(ShowRelease(id=name)).release
    with running(store, "gate", public, show) as run:
        return _gate(run, replace(ReleaseCandidate.of(release), inherits=[*release.inherits, name]))


def _require_own_sampler(settings: Settings) -> None:
    """trl may overwrite the sampler's weights at each step, which would put them live without the gate."""
    others = filter(None, (settings.llm_url, settings.critic_url, settings.answerer_url))
    if settings.policy_sampler_url and _address(settings.policy_sampler_url) in map(_address, others):
        raise InvalidError(
            "`policy_sampler_url` names a server that has another role, and training may overwrite its "
            "weights; start a second vLLM for the trainer."
        )


def _address(url: object) -> tuple[str, int | None]:
    parsed = httpx.URL(str(url))
    return "localhost" if is_loopback(parsed.host) else parsed.host, parsed.port


def _gate(run: Run, candidate: ReleaseCandidate, *, own_rule: bool = False) -> RunResult:
    rollouts = run.rollouts()
    run.require()
    return run.publish(candidate, run.gate(candidate, rollouts, own_rule=own_rule), [])


def _install(run: Run, saved: Path) -> str:
    """Copy an adapter to where vLLM reads it, under a name that can only ever mean these weights."""
    digest = blake2b(
        b"".join((saved / file).read_bytes() for file in _ADAPTER_FILES), digest_size=8
    ).hexdigest()
    target = adapter_folder(run.settings.adapter_root, run.store.tenant, digest)
    if not target.exists():
        draft = target.with_name(f".{uuid4().hex}")
        draft.mkdir(parents=True)
        for file in _ADAPTER_FILES:
            shutil.copyfile(saved / file, draft / file)
        draft.rename(target)
    return digest
