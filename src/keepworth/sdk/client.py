"""A connection to a folder or a server."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from os import PathLike
from typing import Any, Self, TypeVar

import msgspec

from keepworth.calls import Call
from keepworth.calls.banks import BankSummary, ListBanks
from keepworth.calls.dead_letters import DeadLetter, ListDeadLetters
from keepworth.calls.governance import ListReviews, Sweep
from keepworth.calls.instructions import Instruct, InstructionsView, ShowInstructions
from keepworth.calls.journal import Export, Replay
from keepworth.calls.refused_edits import ListRefusedEdits
from keepworth.calls.report import GetReport
from keepworth.calls.status import Flush, GetStatus, Status
from keepworth.calls.usage import GetUsage, Usage
from keepworth.schemas.api.reports import Replayed, Report, Reviews
from keepworth.schemas.api.status import Receipt
from keepworth.schemas.errors import FlushTimeoutError, InvalidError
from keepworth.schemas.settings import Settings, load_settings
from keepworth.schemas.settings.usage import UsageSettings
from keepworth.schemas.stored.rows import RefusedEdit
from keepworth.sdk.bank import Bank
from keepworth.sdk.encoding import encoded, send_in_batches
from keepworth.sdk.page import Page
from keepworth.sdk.spool import Spool
from keepworth.sdk.transport import Transport, open_transport
from keepworth.streams.failures import log

T = TypeVar("T")
Target = str | PathLike[str] | None
_ADDRESS = re.compile(r"\w+://.*|\w[\w.-]*:\d+/?")


def connect(target: Target = None, **settings: Any) -> "Keepworth":
    """Open a folder or a server's URL. Keyword arguments are settings, such as `tenant` or `api_key`."""
    if isinstance(target, str) and target.startswith(("http://", "https://")):
        settings["url"] = target
    elif isinstance(target, str) and _ADDRESS.fullmatch(target):
        raise InvalidError("Begin a server's address with http://, or a folder of that name with `./`.")
    elif target is not None:
        settings |= {"data": target, "url": None}
    kw = Keepworth.open(load_settings(**settings))
    kw.spool.resume()
    return kw


class Keepworth:
    """Safe to share between threads."""

    def __init__(self, transport: Transport, settings: Settings, spool: Spool | None = None) -> None:
        self.transport = transport
        self.spool = spool or Spool(transport, settings)
        self.settings = settings

    @classmethod
    def open(cls, settings: Settings) -> Self:
        return cls(open_transport(settings), settings)

    def bank(self, name: str) -> Bank:
        """A bank of this tenant. It comes into being with its first event."""
        return Bank(name, self)

    def tenant(self, name: str) -> "Keepworth":
        """The same connection, acting for another tenant."""
        return Keepworth(self.transport, self.settings.model_copy(update={"tenant": name}), self.spool)

    def call(self, call: Call[T]) -> T:
        """Run any operation of `keepworth.calls`."""
        return self.transport.call(call, self.settings.tenant)

    def send(self, events: Iterable[Mapping[str, Any]]) -> Receipt:
        """Journal events. The bad ones become dead letters, and the receipt counts them."""
        return send_in_batches(
            encoded(events), lambda batch: self.transport.send(batch, self.settings.tenant)
        )

    def flush(self, timeout: float | None = None, progress: Callable[[Status], None] | None = None) -> Status:
        """Wait until everything sent is folded, evolved and indexed.

        Without a `timeout` in seconds, it waits for as long as the work advances.
        """
        self.spool.send_waiting()
        patience_s = self.settings.flush_timeout_s if timeout is None else timeout
        deadline = time.monotonic() + patience_s
        barrier, last = None, None
        while True:
            flushed = self.call(Flush(barrier=barrier, wait_s=min(0.5, max(0, deadline - time.monotonic()))))
            barrier, status = flushed.barrier, flushed.status
            if flushed.done:
                return status
            if progress:
                progress(status)
            if timeout is None and flushed.progress != last:
                deadline, last = time.monotonic() + patience_s, flushed.progress
            if time.monotonic() >= deadline:
                raise FlushTimeoutError(
                    f"The events are safe, but {status.pending_turns:,} turns still await the policy and "
                    f"{status.lag:,} records the index. {' '.join(status.problems)}".strip()
                )

    def status(self) -> Status:
        """The counts, the digest, and anything that is holding work up."""
        return self.call(GetStatus())

    def banks(self, search: str = "", *, limit: int = 100, offset: int = 0) -> Page[BankSummary]:
        """The banks whose names contain `search`, the most recently active first."""
        found = self.call(ListBanks(search=search, limit=limit, offset=offset))
        return Page(found.banks, found.total)

    def dead_letters(self, *, limit: int = 1000, offset: int = 0) -> Page[DeadLetter]:
        """The input that was refused, with the reasons, newest first."""
        found = self.call(ListDeadLetters(limit=limit, offset=offset))
        return Page(found.dead_letters, found.total)

    def instruct(
        self,
        text: str | None = None,
        *,
        sections: Mapping[str, str] | None = None,
        off: Sequence[str] | None = None,
    ) -> InstructionsView:
        """Set the tenant's rules for what is remembered. With no arguments, only read them.

        `sections` are your own, each with what belongs in it, and nothing is kept in those that are `off`.
        Each argument replaces its earlier value. The answer's `notice` names the rules that need a model.
        """
        if text is None and sections is None and off is None:
            return self.call(ShowInstructions())
        own = None if sections is None else dict(sections)
        names = None if off is None else [off] if isinstance(off, str) else list(off)
        view = self.call(Instruct(text=text, sections=own, off=names))
        if view.notice:
            log.warning("%s", view.notice)
        return view

    def refused_edits(
        self, bank: str | None = None, *, limit: int = 100, offset: int = 0
    ) -> Page[RefusedEdit]:
        """Why the hard rules refused a policy's latest edits, in one bank or all, newest first."""
        found = self.call(ListRefusedEdits(bank=bank, limit=limit, offset=offset))
        return Page(found.refused_edits, found.total)

    def reviews(self, bank: str | None = None, *, limit: int = 100, offset: int = 0) -> Reviews:
        """The memories that evidence has put under review, in one bank or all."""
        return self.call(ListReviews(bank=bank, limit=limit, offset=offset))

    def sweep(self, days: float, bank: str | None = None) -> Reviews:
        """Archive what has been under review this long, unless pinned or in a test, and return it."""
        return self.call(Sweep(days=days, bank=bank))

    def report(self, bank: str | None = None, *, limit: int = 10) -> Report:
        """What governance does to task success, and the most helpful and most harmful memories."""
        return self.call(GetReport(bank=bank, limit=limit))

    def usage(self, bank: str | None = None, *, limit: int = 100, offset: int = 0) -> Usage:
        """The tokens that language models have used for one bank or each, and their cost at `llm_price`."""
        prices = self.settings.model_dump(include=set(UsageSettings.model_fields))
        return self.call(GetUsage(bank=bank, limit=limit, offset=offset, **prices))

    def replay(
        self, /, *, until: datetime | None = None, limit: int = 20, **settings: float | str
    ) -> Replayed:
        """Fold the journal again, perhaps with other settings, and say what differs. Nothing live changes."""
        return self.call(Replay(settings=settings, until=until, limit=limit))

    def export(self, bank: str | None = None, *, until: datetime | None = None) -> Iterator[dict[str, Any]]:
        """The journal as events that `send` takes back."""
        return map(msgspec.json.decode, self.call(Export(bank=bank, until=until)))

    def close(self) -> None:
        """Release the folder or the connection. All that was acknowledged is already durable."""
        self.spool.close()
        self.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
