"""Releases: a guideline and an optional LoRA adapter, with the evidence for them. They are documents."""

from datetime import datetime
from hashlib import blake2b
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

FORMAT = 1
# A release of format 1 was trained to reply with a list of operations, which models are no longer asked for.
RELEASE_FORMAT = 2
# The guideline that ships with Keepworth, on the model's own weights.
BASE = "base"
RELEASES_SHELF, SOURCES_SHELF, SERVING_SHELF = "releases", "release-sources", "serving"
CLAIMS_SHELF = "training-claims"
SERVING_NAME = "policy"

Version = Annotated[int, Meta(ge=1, le=FORMAT)]
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")]
BankKey = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
Stage = Literal["guideline", "policy", "gate"]
PromptForm = Literal["round", "turn"]


class Estimate(Struct, frozen=True):
    """A mean over banks, with its confidence interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:.3f} [{self.low:.3f}, {self.high:.3f}]"


class Verdict(Struct, frozen=True):
    """The gate's paired comparison of a candidate with its parent, on so many held-out `banks`.

    For a tenant with few banks, that number counts conversations, as `unit` says.
    """

    passed: bool
    reason: str
    banks: int
    episodes: int
    current: Estimate
    candidate: Estimate
    gain: Estimate
    unit: Literal["banks", "conversations"] = "banks"

    def __str__(self) -> str:
        scores = f"{self.current.mean:.3f} to {self.candidate.mean:.3f}"
        return (
            f"Right answers on {self.banks} held-out {self.unit} went from {scores}, a gain of {self.gain}."
        )


class DataRange(Struct, frozen=True):
    episodes: int
    banks: int
    first: datetime
    last: datetime


class Release(Struct, frozen=True, kw_only=True):
    """It never changes: its id is a hash of what it serves. `adapter` is a hash of the adapter's files.

    `inherits` names the releases whose training lives on in this one's weights. `prompt` is the form in
    which the adapter was trained.
    """

    parent: str
    stage: Stage
    created: datetime
    guideline: str
    parent_guideline: str
    verdict: Verdict
    inherits: list[str] = []
    adapter: Digest | None = None
    base_model: str | None = None
    prompt: PromptForm = "round"
    feedback: list[str] = []
    data: DataRange | None = None
    scores: dict[str, float] = {}
    v: Annotated[int, Meta(ge=1, le=RELEASE_FORMAT)] = RELEASE_FORMAT

    @property
    def usable_adapter(self) -> str | None:
        return self.adapter if self.v == RELEASE_FORMAT else None

    @property
    def notice(self) -> str:
        if self.adapter == self.usable_adapter:
            return ""
        return (
            f"The adapter of {self.id} is retired, because it learned an earlier reply format. The guideline "
            "carries over on the model's own weights; run `keepworth train policy` for a new adapter."
        )

    @property
    def id(self) -> str:
        content = (self.parent, self.created, self.guideline, self.adapter, self.verdict.passed)
        form = () if self.prompt == "round" else (self.prompt,)  # Earlier releases keep their ids.
        return "rel-" + blake2b(msgspec.json.encode((*content, *form)), digest_size=6).hexdigest()


class Sources(Struct):
    """The epoch of each bank that a release learned from, by the bank's opaque key."""

    banks: dict[BankKey, int]
    v: Version = FORMAT


class Claim(Struct):
    """One trainer's hold on a tenant, until a Unix time."""

    until: float
    v: Version = FORMAT


class Serving(Struct, frozen=True):
    """Which releases a tenant runs. `earlier` holds those that were live before, the latest last.

    `version` grows with each change.
    """

    live: str = BASE
    canary: str | None = None
    share: Annotated[float, Meta(ge=0, le=1)] = 0.0
    since: datetime | None = None
    earlier: list[str] = []
    rolled_back: list[str] = []
    version: int = 0
    v: Version = FORMAT

    def release_for(self, bank: bytes) -> str:
        """The draw is salted with the canary, so that the same banks do not take every risk."""
        if self.canary is None:
            return self.live
        draw = int.from_bytes(blake2b(self.canary.encode(), key=bank, digest_size=4).digest()) / 2**32
        return self.canary if draw < self.share else self.live
