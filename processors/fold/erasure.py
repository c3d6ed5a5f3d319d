"""What an erasure removes, and what it keeps out afterwards.

The journal's order decides, and no sender's clock. An erasure leaves an 8-byte token for each event that it
removed, a keyed hash of the event's id and content, and an event with such a token stays out. The purge
writes the tokens to the journal before it removes the events, so that they outlive a rebuild.
"""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial
from hashlib import blake2b
from itertools import groupby

from keepworth.processors.fold import stretches
from keepworth.processors.fold.state import BankState
from keepworth.processors.governance import trends
from keepworth.processors.lessons import sharing
from keepworth.schemas.bank_keys import KEY_BYTES
from keepworth.schemas.events import Erase, Erased, Event, Evolved, Relayed
from keepworth.schemas.stored.rows import BankRow, KeptOut, Stretch
from keepworth.schemas.stored.tables import (
    BANKS,
    DEAD_LETTERS,
    KEPT_OUT,
    PURGES,
    SEEN,
    STRETCHES,
    TABLES,
    name_hash,
)

GetKeptOut = Callable[[str], KeptOut | None]
# Stands for the content hash of an erase event. Such an event's id is remembered through later erasures, so
# that a retry of it cannot erase newer events.
MARKER = -1
TOKEN_BYTES = 8
STAYS_OUT = "The event was erased or deleted before, and stays out; to add it anew, give it a new id."
_ANY_CONTENT = 0
_NODE_SKEW_S = 3_600  # Far more than the clocks of two nodes differ.


def is_erased(bank: BankRow, event: Event, position: int, get: GetKeptOut) -> bool:
    """Whether an erasure covers the event. The fold, the purge and export all ask here."""
    if not bank.epoch or isinstance(event, Erase | Erased):
        return False
    if 0 < position < bank.erased_position:
        return True
    if isinstance(event, Evolved | Relayed):
        return event.epoch < bank.epoch
    # Only an export says that it arrived long before, and its ids may have expired and left no token.
    if event.time < bank.erased_before or 0 < event.received < bank.erased_received - _NODE_SKEW_S:
        return True
    tokens = [_token(event.key, name_hash(event.id.encode()), mark) for mark in (event.mark, _ANY_CONTENT)]
    row = get(_row_name(tokens[0]))
    return row is not None and any(token in row.erased for token in tokens)


def is_resent(bank: BankRow, event: Event, get: GetKeptOut) -> bool:
    """For intake: whether a new arrival was erased or deleted before."""
    if is_erased(bank, event, 0, get):
        return True
    if event.blanked:  # Blanking changed its content, and so its token.
        return event.received < bank.erased_received
    token = _token(event.key, name_hash(event.id.encode()), _ANY_CONTENT)
    row = get(_row_name(token)) if bank.deletions else None
    return row is not None and token in row.deleted


def covers(bank: BankState, event: Event) -> bool:
    return is_erased(bank.row, event, bank.state.position, partial(bank.get, KEPT_OUT))


def note_deleted(bank: BankState, name: str) -> None:
    """Let intake know the id of a deleted event. The fold itself knows it from the `Seen` row."""
    token = _token(bank.key, name_hash(name.encode()), _ANY_CONTENT)
    row = bank.edit(KEPT_OUT, _row_name(token), KeptOut)
    row.deleted += b"" if token in row.deleted else token


def on_erased(bank: BankState, event: Erased) -> None:
    if bank.row.tenant == event.tenant:
        _keep_out(bank, _split(event.tokens))


def on_erase(bank: BankState, event: Erase) -> None:
    old = bank.row
    if old.tenant != event.tenant:
        return
    bank.count("banks", -bool(old.name))
    bank.count("memories", -old.memories)
    bank.count("pending_turns", old.cursor - old.turns)
    bank.count("dead_letters", -sum(1 for _ in bank.scan(DEAD_LETTERS)))
    bank.count("erasures")
    trends.on_erase(bank)
    for name in ("turns", "retrievals", "outcomes"):  # Prometheus counters must never fall.
        bank.count(f"erased_{name}", getattr(old, name))
    bank.count("erased_turns", -old.cases)
    sharing.retract(bank, event)
    seen = {key: row.mark for key, row in bank.state.scan(SEEN, bank.key)}
    markers = {key for key, mark in seen.items() if mark == MARKER}
    tokens = [_token(bank.key, key[1 + KEY_BYTES :], mark) for key, mark in seen.items() if mark != MARKER]
    tokens = tokens if event.v != 1 else []  # Format 1 kept events out by their dates.
    earlier = [token for row in bank.scan(KEPT_OUT) for token in _split(row.erased)]
    note = stretches.ask_for_purge(bank, stretches.all_numbers(bank))
    note.tokens = b"".join(sorted(tokens)) + note.tokens
    for key, stretch in list(bank.state.scan(STRETCHES, bank.key)):  # The purge needs their positions.
        bank.state.cache[key] = bank.state.changed[key] = Stretch(stretch.steps, stretch.last)
    for table in (table for table in TABLES.values() if table not in (STRETCHES, PURGES)):
        for key in [key for key, _ in bank.state.scan(table, bank.key) if key not in markers]:
            bank.state.remove(table, key)
    _keep_out(bank, [*earlier, *tokens])
    erased_at = min(event.time, datetime.fromtimestamp(event.received, UTC)) if event.received else event.time
    row = bank.row = bank.put(
        BANKS, "", BankRow(old.tenant, "", old.epoch + 1, erased_at, bank.state.position)
    )
    row.erased_before = max(event.time, old.erased_before) if event.v == 1 else old.erased_before
    row.erased_received = old.erased_received if event.v == 1 else max(event.received, old.erased_received)
    row.stretch = row.first_stretch = old.stretch + 1
    row.playbooks = [name for name in old.playbooks if name != old.name]  # Its receipt waits for them.
    bank.state.drop_rows_at_hand()


def drop_latecomer(bank: BankState) -> None:
    """Ignore an event that an erasure covers, and have the purge remove it from the journal."""
    bank.count("dropped_after_erasure")
    if bank.result:
        bank.result.refusal = STAYS_OUT
    stretches.ask_for_purge(bank)


def _token(bank: bytes, id_hash: bytes, mark: int) -> bytes:
    """Its first byte names its row, and depends on the id alone."""
    return id_hash[:1] + blake2b(id_hash + b"%d" % mark, key=bank, digest_size=TOKEN_BYTES - 1).digest()


def _row_name(token: bytes) -> str:
    return token[:1].hex()


def _split(tokens: bytes) -> list[bytes]:
    return [tokens[start : start + TOKEN_BYTES] for start in range(0, len(tokens), TOKEN_BYTES)]


def _keep_out(bank: BankState, tokens: Iterable[bytes]) -> None:
    for name, some in groupby(sorted(tokens), _row_name):
        row = bank.edit(KEPT_OUT, name, KeptOut)
        row.erased = b"".join(sorted({*_split(row.erased), *some}))
