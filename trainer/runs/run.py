"""A run from end to end: episodes, one of the two loops, the gate, a release and a report."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from hashlib import blake2b
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from keepworth.calls.releases import ListReleases, PublishRelease, ReleaseView, ShowRelease
from keepworth.processors.policy.llm.prompt import FIRST_GUIDELINE
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.settings import Settings
from keepworth.schemas.stored.instructions import Instructions
from keepworth.schemas.stored.releases import BASE, PromptForm, Release, Sources, Stage, Verdict
from keepworth.sdk.client import Keepworth
from keepworth.streams import metrics
from keepworth.streams.index.releases import adapter_folder
from keepworth.streams.models.embedder import open_embedder
from keepworth.trainer.data.episodes import Split
from keepworth.trainer.mgi.loop import Draft
from keepworth.trainer.releases import gate, privacy_probes
from keepworth.trainer.rollouts.endpoints import Adapted, Endpoint, Model, Servers
from keepworth.trainer.rollouts.rollouts import Rollouts
from keepworth.trainer.rollouts.soundness import needed_turns
from keepworth.trainer.runs.curves import Curves, Series
from keepworth.trainer.runs.report import write_report
from keepworth.trainer.runs.workspace import PublicSet, Store

Show = Callable[[str], None]
_SHAPING = "train_|held_out|critic_|answer|judged|guideline_|policy_|chunk_|llm_model"
_FREE_TO_CHANGE = {"guideline_steps", "guideline_calls", "guideline_patience", "policy_steps"}


class TooFewBanksError(InvalidError):
    """The journal does not hold enough episodes yet."""


class RunResult(Struct):
    """`release` is None if the run found nothing to put before the gate."""

    summary: str
    report: str
    release: ReleaseView | None = None
    curves: Series = {}


@dataclass(frozen=True)
class ReleaseCandidate:
    """What a release serves. `inherits` names the releases that it carries training over from."""

    guideline: str = FIRST_GUIDELINE
    adapter: str | None = None
    base_model: str | None = None
    inherits: list[str] = field(default_factory=list)
    prompt: PromptForm = "round"

    @classmethod
    def of(cls, release: Release) -> "ReleaseCandidate":
        if release.adapter != release.usable_adapter:
            return cls(release.guideline)
        inherits = [*release.inherits, release.id] if release.stage == "policy" else release.inherits
        return cls(release.guideline, release.adapter, release.base_model, inherits, release.prompt)


class Run:
    """`live` must be beaten. `start` is the same, less an adapter that learned from an erased bank."""

    def __init__(
        self, store: Store, servers: Servers, stage: Stage, public: PublicSet | None, show: Show
    ) -> None:
        self.store, self.servers, self.stage, self.show = store, servers, stage, show
        self.settings = settings = store.settings
        self.embedder = open_embedder(settings)
        show("Reading episodes")
        self.dataset = store.dataset(public, self.embedder)
        with store.connect() as kw:
            self.parent = kw.call(ListReleases(limit=0)).serving.live
            self.live, self.start = _live(kw, self.parent)
            given = kw.instruct()
        self.instructions = Instructions(given.text, given.sections, given.off)
        setup = _setup(settings, self.parent, public)
        self.folder, self._sources = store.workspace(stage, setup, self.dataset.learned_epochs())
        self.curves = Curves(self.folder / "curves.json", self._on_step)

    def require(self, *splits: Split) -> None:
        """Refuse before any model is called, if the gate could only refuse afterwards."""
        for split in (*splits, "gate"):
            least = self.settings.gate_banks if split == "gate" else 1
            if (found := self.dataset.units(split)) < least:
                raise TooFewBanksError(
                    f"The {split} split has episodes from {found} banks and needs {least}; "
                    "`keepworth train episodes` says what there is."
                )

    def adapter_path(self, candidate: ReleaseCandidate) -> Path | None:
        if not candidate.adapter:
            return None
        return adapter_folder(self.settings.adapter_root, self.store.tenant, candidate.adapter)

    def served(self, candidate: ReleaseCandidate) -> Model:
        endpoint = replace(needed(self.servers.policy), adapter=self.adapter_path(candidate))
        return Adapted(endpoint, candidate.prompt)

    def rollouts(self, answerer: Model | None = None) -> Rollouts:
        """`answerer` stands in if no server can answer."""
        answerer = self.servers.answerer or answerer or needed(None)
        evidence = needed_turns(self.dataset.episodes)
        return Rollouts(
            self.settings, self.embedder, answerer, self.servers.judge, self.instructions, evidence
        )

    def gate(
        self,
        candidate: ReleaseCandidate,
        rollouts: Rollouts,
        writers: tuple[Model | None, Model] | None = None,
        *,
        warmed: Model | None = None,
        own_rule: bool = False,
    ) -> tuple[Verdict, dict[str, float]]:
        """The verdict, and the candidate's scores by category. `writers` stand in for the policy's server.

        `warmed` is the candidate before GMPO. It is measured too, and has no part in the decision.
        """
        self.show("Comparing with the live release on held-out banks")
        current, proposed = writers or (self.served(self.live), self.served(candidate))
        episodes = self.dataset.split("gate")
        self.check()
        old = rollouts.run(current, self.live.guideline, episodes)
        self.check()
        new = rollouts.run(proposed, candidate.guideline, episodes)
        before = privacy_probes.kept(rollouts, current, self.live.guideline)
        after = privacy_probes.kept(rollouts, proposed, candidate.guideline)
        breaches, objection = [rollouts.breaches(side) for side in (old, new)], None
        if any(now and then is False for then, now in zip(before, after, strict=True)):
            objection = "It keeps intimate details or ID numbers that the live release leaves out."
        elif (breaches[1] or 0) > (breaches[0] or 0):
            objection = "It breaks the tenant's instructions more often than the live release."
        verdict = gate.compare(old, new, self.settings, objection, own_rule=own_rule)
        if None in breaches:
            unchecked = "With no judge, the tenant's instructions were not checked."
            verdict = structs.replace(verdict, reason=f"{verdict.reason} {unchecked}")
        sides = {"current": old, "candidate": new}
        if warmed:
            self.check()
            sides["warm-up"] = rollouts.run(warmed, candidate.guideline, episodes)
            added = gate.over_warmup(sides["warm-up"], new, self.settings.gate_confidence)
            verdict = structs.replace(verdict, reason=f"{verdict.reason} {added}")
        return verdict, gate.scores(sides)

    def publish(
        self,
        candidate: ReleaseCandidate,
        judged: tuple[Verdict, dict[str, float]],
        drafts: list[Draft],
        note: str = "",
    ) -> RunResult:
        verdict, scores = judged
        release = Release(
            parent=self.parent,
            stage=self.stage,
            created=datetime.now(UTC),
            guideline=candidate.guideline,
            parent_guideline=self.live.guideline,
            verdict=verdict,
            inherits=candidate.inherits,
            adapter=candidate.adapter,
            base_model=candidate.base_model,
            prompt=candidate.prompt,
            feedback=[pattern for draft in drafts if draft.kept for pattern in draft.patterns],
            data=self.dataset.range(),
            scores=scores,
        )
        self.check()
        view = self.store.call(PublishRelease(release=release, sources=Sources(self._sources)))
        summary = f"The gate {'passed' if verdict.passed else 'refused'} {view.id}. {verdict.reason}"
        return self.finish(f"{note} {summary}".strip(), drafts, view)

    def finish(self, summary: str, drafts: list[Draft], view: ReleaseView | None = None) -> RunResult:
        path = self.store.folder / "reports" / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{self.stage}.html"
        curves = self.curves.read()
        write_report(path, summary, self.dataset, curves, drafts, view)
        shutil.rmtree(self.folder)
        return RunResult(summary, str(path), view, curves)

    def check(self, *, now: bool = True) -> None:
        self.store.check(self.dataset.epochs | self._sources, now=now)

    def _on_step(self, step: int, values: dict[str, float]) -> None:
        metrics.TRAINING_STEPS.labels(self.stage).inc()
        if "reward" in values:
            metrics.TRAINING_REWARD.labels(self.stage).set(values["reward"])
        self.show(f"Step {step}: " + ", ".join(f"{name} {value:.2f}" for name, value in values.items()))
        self.check(now=False)


@contextmanager
def running(store: Store, stage: Stage, public: PublicSet | None, show: Show) -> Iterator[Run]:
    with store.claimed(), closing(Servers(store.settings, store.tenant, store.meter)) as servers:
        yield Run(store, servers, stage, public, show)


def needed(endpoint: Endpoint | None) -> Endpoint:
    if endpoint is None:
        raise InvalidError("This needs the policy's model server; set KEEPWORTH_LLM_URL.")
    return endpoint


def _live(kw: Keepworth, name: str) -> tuple[ReleaseCandidate, ReleaseCandidate]:
    if name == BASE:
        return ReleaseCandidate(), ReleaseCandidate()
    live = ReleaseCandidate.of(kw.call(ShowRelease(id=name)).release)
    flagged = any(kw.call(ShowRelease(id=ancestor)).erased_banks for ancestor in live.inherits[-1:])
    return live, ReleaseCandidate(live.guideline) if flagged else live


def _setup(settings: Settings, parent: str, public: PublicSet | None) -> str:
    """A hash of what an interrupted run must have had in common with this one, to be resumed."""
    names = {name for name in Settings.model_fields if re.match(_SHAPING, name)} - _FREE_TO_CHANGE
    names -= {"critic_price", "answerer_price"}
    values = [settings.model_dump(mode="json", include=names), parent, str(public)]
    return blake2b(msgspec.json.encode(values, order="sorted"), digest_size=8).hexdigest()
