"""The tables of a partition. A key is the table's letter, the bank's key and a hash of the row's name."""

from typing import Any, Generic, Literal, TypeVar

import msgspec
from xxhash import xxh3_128_digest

from keepworth.schemas.bank_keys import KEY_BYTES
from keepworth.schemas.stored import evidence, items, lessons, rows

R = TypeVar("R", bound=rows.Row)
Lane = Literal["text", "counters"]
ROW_KEY_BYTES = 1 + 2 * KEY_BYTES
name_hash = xxh3_128_digest
encode_row = msgspec.msgpack.Encoder().encode


class Table(Generic[R]):
    """`digested` rows make up the digest. Rows with a `lane` are projected to the index."""

    def __init__(self, letter: bytes, row: type[R], *, digested: bool = False, lane: Lane | None = None):
        self.letter = letter
        self.row = row
        self.digested = digested
        self.lane = lane
        self.decode = msgspec.msgpack.Decoder(row).decode

    def key(self, bank: bytes, name: str = "") -> bytes:
        return self.letter + bank + name_hash(name.encode())


BANKS = Table(b"B", rows.BankRow, lane="counters")
TURNS = Table(b"T", rows.TurnRow, digested=True, lane="text")
MEMORIES = Table(b"M", rows.Memory, digested=True, lane="text")
EVIDENCE = Table(b"W", evidence.Evidence, digested=True, lane="counters")
OUTCOME_STATS = Table(b"G", evidence.BankOutcomeStats, lane="counters")
REVIEWS = Table(b"R", evidence.Review, lane="counters")
TASKS = Table(b"K", evidence.Task)
PENDING = Table(b"P", rows.Pending)
CONVERSATIONS = Table(b"C", rows.Conversation)
SEEN = Table(b"S", rows.Seen)
DEAD_LETTERS = Table(b"D", rows.DeadLetterRow, lane="counters")
DOCUMENTS = Table(b"F", rows.DocumentRow, lane="counters")
TOTALS = Table(b"N", rows.Totals, lane="counters")
DAYS = Table(b"Y", rows.Day, lane="counters")
PURGES = Table(b"E", rows.Purge)
STRETCHES = Table(b"J", rows.Stretch)
TOMBSTONES = Table(b"X", rows.Tombstone)
VERDICTS = Table(b"V", rows.KeptVerdict)
RELAYS = Table(b"Q", lessons.Relay)
TAUGHT = Table(b"L", lessons.Taught)
KEY_SUCCESSES = Table(b"U", lessons.KeySuccess)
RESULTS = Table(b"A", rows.Result, lane="counters")
KEPT_OUT = Table(b"O", rows.KeptOut, lane="counters")
REFUSED_EDITS = Table(b"H", rows.LatestRefusedEdits, lane="counters")
REUSED_TASKS = Table(b"I", rows.ReusedTask, lane="counters")
RESULT_QUEUES = Table(b"Z", rows.ResultQueue)
NAMESPACES = Table(b"n", items.Namespace, lane="counters")

TABLES: dict[int, Table[Any]] = {
    table.letter[0]: table for table in list(globals().values()) if isinstance(table, Table)
}


def bank_of(key: bytes) -> bytes:
    return key[1 : 1 + KEY_BYTES]
