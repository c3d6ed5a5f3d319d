"""Releases: list, show, publish, promote and roll back. Also what a trainer asks of the store."""

import time
from datetime import UTC, datetime
from difflib import unified_diff
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from keepworth.calls import Call, Done, Offset, Route
from keepworth.calls._changes import apply, file_document
from keepworth.schemas.api.status import Caller
from keepworth.schemas.errors import ConflictError, NotFoundError
from keepworth.schemas.events import Document, Name, Version
from keepworth.schemas.stored.releases import (
    BASE,
    CLAIMS_SHELF,
    RELEASES_SHELF,
    SERVING_NAME,
    SERVING_SHELF,
    SOURCES_SHELF,
    BankKey,
    Claim,
    Release,
    Serving,
    Sources,
)
from keepworth.schemas.times import zoned
from keepworth.streams.index import releases as stored

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node

KEPT_HISTORY = 100
ReleaseStatus = Literal["live", "canary", "candidate", "refused", "retired", "rolled back"]


class ReleaseView(Struct):
    """`diff` leads from the parent's guideline to this one. `erased_banks` above 0 flags the release.

    `obstacle` is why it cannot be promoted, unless it can be or is live.
    `notice` says so if its adapter is retired.
    """

    id: str
    status: ReleaseStatus
    erased_banks: int
    diff: str
    release: Release
    obstacle: str | None = None
    notice: str = ""


class Served(Serving, frozen=True):
    """`notice` says so if no worker can use the release."""

    notice: str = ""


class Releases(Struct):
    serving: Served
    releases: list[ReleaseView]
    total: int = 0


class Epochs(Struct):
    epochs: dict[str, int]


class ListReleases(Call[Releases], kw_only=True):
    """What is being served, and the releases with their guideline diffs and scores, newest first."""

    route = Route("GET", "/v1/releases", "read")
    limit: Annotated[int, Meta(ge=0, le=1000)] = 50
    offset: Offset = 0

    def run(self, node: "Node", caller: Caller) -> Releases:
        serving = stored.serving(node.index, caller.tenant)
        found = sorted(stored.releases(node.index, caller.tenant), key=lambda r: r.created, reverse=True)
        page = found[self.offset :][: self.limit]
        return Releases(
            _served(node, serving), [_view(node, caller, serving, release) for release in page], len(found)
        )


class ShowRelease(Call[ReleaseView], kw_only=True):
    """One release."""

    route = Route("GET", "/v1/releases/{id}", "read")
    id: Name

    def run(self, node: "Node", caller: Caller) -> ReleaseView:
        return _view(node, caller, stored.serving(node.index, caller.tenant), _find(node, caller, self.id))


class PublishRelease(Call[ReleaseView], kw_only=True):
    """Record what the trainer made, with the gate's verdict. It serves no bank until it is promoted."""

    route = Route("POST", "/v1/releases", "admin")
    release: Release
    sources: Sources

    def run(self, node: "Node", caller: Caller) -> ReleaseView:
        release = replace(self.release, created=zoned(self.release.created))
        if stored.release(node.index, caller.tenant, release.id) is None:
            file_document(node, caller, SOURCES_SHELF, release.id, self.sources)
            file_document(node, caller, RELEASES_SHELF, release.id, release)
        return ShowRelease(id=release.id).run(node, caller)


class PromoteRelease(Call[Served], kw_only=True):
    """Serve a release that beat the live one at the gate: to every bank, or as a canary to a `share`.

    Any other canary ends. With the `version` of `serving` that you read, it is refused if that is stale.
    """

    route = Route("POST", "/v1/releases/{id}/promote", "admin")
    id: Name
    share: Annotated[float, Meta(gt=0, le=1)] = 1.0
    version: Version | None = None

    def run(self, node: "Node", caller: Caller) -> Served:
        serving = _serving_as_seen(node, caller, self.version)
        if serving.live == self.id:
            return _served(node, serving)
        if obstacle := _view(node, caller, serving, _find(node, caller, self.id)).obstacle:
            raise ConflictError(obstacle)
        if self.share < 1:
            return _serve(node, caller, replace(serving, canary=self.id, share=self.share))
        earlier = [*serving.earlier, serving.live][-KEPT_HISTORY:]
        return _serve(node, caller, replace(serving, live=self.id, canary=None, share=0.0, earlier=earlier))


class RollBackRelease(Call[Served], kw_only=True):
    """End the canary, or else return to the release that was live before.

    With `id`, only that release is withdrawn, so that a repeated request does not go back twice. Withdrawing
    the live release also ends the canary, which was made from it. `version` is as for a promotion.
    """

    route = Route("POST", "/v1/rollback", "admin")
    id: Name | None = None
    version: Version | None = None

    def run(self, node: "Node", caller: Caller) -> Served:
        serving = _serving_as_seen(node, caller, self.version)
        name = self.id or serving.canary or serving.live
        if name == BASE:
            raise ConflictError("The built-in guideline is live, so there is nothing to roll back.")
        if name not in (serving.canary, serving.live):
            if name in serving.rolled_back:
                return _served(node, serving)
            raise ConflictError(f"{name!r} is not being served, so it cannot be rolled back.")
        if name == serving.live:
            *earlier, live = serving.earlier or [BASE]
            serving = replace(serving, live=live, earlier=earlier)
        rolled_back = [*serving.rolled_back, name][-KEPT_HISTORY:]
        return _serve(node, caller, replace(serving, canary=None, share=0.0, rolled_back=rolled_back))


class GetEpochs(Call[Epochs], kw_only=True):
    """How often each of these banks has been erased. A trainer asks before and after it reads them."""

    route = Route("POST", "/v1/training/epochs", "admin")
    keys: Annotated[list[BankKey], Meta(max_length=100_000)]

    def run(self, node: "Node", caller: Caller) -> Epochs:
        return Epochs(stored.epochs(node.index, caller.tenant, self.keys))


class ClaimTraining(Call[Done], kw_only=True):
    """Claim the tenant's training for `seconds`, renew the claim, or with 0 give it up."""

    route = Route("POST", "/v1/training/claim", "admin")
    owner: Name
    seconds: Annotated[float, Meta(ge=0, le=86_400)]

    def run(self, node: "Node", caller: Caller) -> Done:
        # Each claim is filed before the others are read, so two at once cannot both miss the other.
        if self.seconds:
            file_document(node, caller, CLAIMS_SHELF, self.owner, Claim(time.time() + self.seconds))
            others = [
                until for owner, until in stored.claims(node.index, caller.tenant) if owner != self.owner
            ]
            left_s = max(others, default=0) - time.time()
            if left_s <= 0:
                return Done(True)
        apply(node, caller, Document(shelf=CLAIMS_SHELF, name=self.owner))
        if self.seconds:
            raise ConflictError(
                f"Another trainer is at work for this tenant; if it died, its claim ends in {left_s:.0f} s."
            )
        return Done(True)


def _find(node: "Node", caller: Caller, name: str) -> Release:
    release = stored.release(node.index, caller.tenant, name)
    if release is None:
        raise NotFoundError(f"There is no release {name!r}; see `keepworth releases list`.")
    return release


def _view(node: "Node", caller: Caller, serving: Serving, release: Release) -> ReleaseView:
    old, new = release.parent_guideline.splitlines(), release.guideline.splitlines()
    diff = "\n".join(unified_diff(old, new, release.parent, release.id, lineterm="", n=1))
    erased = _erased_banks(node, caller, release)
    obstacle = None if release.id == serving.live else _obstacle(serving, release, erased)
    return ReleaseView(release.id, _status(serving, release), erased, diff, release, obstacle, release.notice)


def _obstacle(serving: Serving, release: Release, erased_banks: int) -> str | None:
    if not release.verdict.passed:
        return f"The gate refused {release.id}. {release.verdict.reason}"
    if release.parent != serving.live:
        return (
            f"{release.id} beat {release.parent}, but {serving.live} is live now; "
            f"run `keepworth train gate {release.id}` to compare them."
        )
    if erased_banks:
        return f"{release.id} learned from a bank that has since been erased; train again."
    return None


def _serving_as_seen(node: "Node", caller: Caller, version: int | None) -> Serving:
    serving = stored.serving(node.index, caller.tenant)
    if version not in (None, serving.version):
        raise ConflictError("What is served has changed since you read it; read it again.")
    return serving


def _status(serving: Serving, release: Release) -> ReleaseStatus:
    if release.id in (serving.live, serving.canary):
        return "live" if release.id == serving.live else "canary"
    if release.id in serving.earlier:
        return "retired"
    if release.id in serving.rolled_back:
        return "rolled back"
    return "candidate" if release.verdict.passed else "refused"


def _erased_banks(node: "Node", caller: Caller, release: Release) -> int:
    names = [release.id, *release.inherits]
    return len(set().union(*(stored.erased_sources(node.index, caller.tenant, name) for name in names)))


def _serve(node: "Node", caller: Caller, serving: Serving) -> Served:
    """The fold refuses it if another change has come since `serving` was read."""
    new = replace(serving, since=datetime.now(UTC), version=serving.version + 1)
    file_document(node, caller, SERVING_SHELF, SERVING_NAME, new, serving.version)
    return _served(node, new)


def _served(node: "Node", serving: Serving) -> Served:
    return Served(**asdict(serving), notice=_notice(node, serving))


def _notice(node: "Node", serving: Serving) -> str:
    """The workers say whether they have a model, since an API node's settings may differ."""
    if (serving.live == BASE and not serving.canary) or any(s.has_model for s in node.progress.statuses()):
        return ""
    return "Nothing uses it yet: a release guides a model, and no worker has `llm_url` set."
