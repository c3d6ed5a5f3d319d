"""The trainer's access to a tenant. It connects only briefly, so a folder is not locked during a run."""

import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import zip_longest
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct

from keepworth.calls import Call
from keepworth.calls.releases import ClaimTraining
from keepworth.calls.status import GetCaller
from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.errors import ConflictError, KeepworthError
from keepworth.schemas.settings import Settings
from keepworth.schemas.stored.releases import FORMAT, Stage, Version
from keepworth.sdk.client import Keepworth
from keepworth.streams.failures import log
from keepworth.streams.models.embedder import Embedder
from keepworth.streams.stages.purge import TRAINING_FOLDER
from keepworth.streams.storage.files import write_whole
from keepworth.trainer.data import datasets
from keepworth.trainer.data.episodes import Dataset
from keepworth.trainer.data.questions import Written, surest_first, write_questions
from keepworth.trainer.evaluation import sets
from keepworth.trainer.rollouts.endpoints import Servers
from keepworth.trainer.rollouts.meter import Meter

T = TypeVar("T")
PublicSet = tuple[str, Path]
CLAIM_S = 3600
CHECK_S = 60
RECORD_S = 600  # How much of its count of tokens a killed run can lose.


class _Unfinished(Struct):
    """What a run's saved progress was made with, and from."""

    setup: str
    epochs: dict[str, int]
    v: Version = FORMAT


class Store:
    """`folder` is the tenant's. A file there with a bank's text has the bank's key in its name."""

    def __init__(self, settings: Settings) -> None:
        # Passive, because the trainer's settings may name another policy than the one that serves the store.
        settings = settings.model_copy(update={"passive": True})
        with Keepworth.open(settings) as kw:
            self.tenant = kw.call(GetCaller()).tenant
        # Named, because an operator who names none would read every tenant's journal.
        self.settings = settings.model_copy(update={"tenant": self.tenant})
        self.folder = settings.data / TRAINING_FOLDER / bank_key(self.tenant, "").hex()[:16]
        for folder in (settings.data, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.meter = Meter()
        self._checked = self._recorded = time.monotonic()
        self._questions: dict[str, Written] = {}  # So that `train watch` pays for each once.

    def connect(self) -> Keepworth:
        return Keepworth.open(self.settings)

    def call(self, call: Call[T]) -> T:
        with self.connect() as kw:
            return kw.call(call)

    @contextmanager
    def locked(self, name: str = "training") -> Iterator[None]:
        try:
            lock = FileLock(self.folder / f"{name}.lock", blocking=False).acquire()
        except Timeout:
            raise ConflictError(f"Another process is {name} this tenant; wait for it, or stop it.") from None
        with lock:
            try:
                yield
            finally:
                self._record_usage()
                self.meter = Meter()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """The lock excludes this machine's other trainers, and the claim in the journal those elsewhere."""
        with self.locked():
            self.call(ClaimTraining(owner=self._owner(), seconds=CLAIM_S))
            try:
                yield
            finally:
                with suppress(KeepworthError):  # It runs out by itself.
                    self.call(ClaimTraining(owner=self._owner(), seconds=0))

    def check(self, epochs: dict[str, int], *, now: bool = False) -> None:
        """Renew the claim, and end the run if one of its banks has been erased."""
        if not now and time.monotonic() - self._checked < CHECK_S:
            return
        try:
            kw = self.connect()
        except ConflictError:
            if now:
                raise
            return  # A program has the folder open. The check before publishing will not be skipped.
        with kw:
            kw.call(ClaimTraining(owner=self._owner(), seconds=CLAIM_S))
            if time.monotonic() - self._recorded > RECORD_S and (record := self.meter.record()):
                kw.call(record)
                self._recorded = time.monotonic()
            if datasets.erased_since(kw, epochs):
                self.tidy(kw)
                raise ConflictError(
                    "A bank was erased during the run, which must not learn from it; run again."
                )
        self._checked = time.monotonic()

    def dataset(self, public: PublicSet | None, embedder: Embedder) -> Dataset:
        with self.connect() as kw:
            self.tidy(kw)
            if not public:
                dataset = datasets.from_journal(kw, embedder, self.folder)
        if public:
            return datasets.from_public(sets.load(*public), self.settings, embedder)
        if self._write_questions(dataset):
            with self.connect() as kw:  # Read again, to leave out what was deleted while the model wrote.
                dataset = datasets.from_journal(kw, embedder, self.folder, self._questions)
        self.meter.share_among(dataset.episodes)
        return dataset

    def _record_usage(self) -> None:
        try:
            if record := self.meter.record():
                self.call(record)
        except KeepworthError as error:
            log.warning("The last tokens of this run are missing from `keepworth usage`: %s", error)

    def _write_questions(self, dataset: Dataset) -> bool:
        """The banks take turns. False if there is no model, or nothing to ask about."""
        texts = dict.fromkeys(text for row in zip_longest(*dataset.askable.values()) for text in row if text)
        wanted = surest_first(texts)[: self.settings.train_questions]
        self._questions = {text: self._questions[text] for text in wanted if text in self._questions}
        with closing(Servers(self.settings, self.tenant, self.meter)) as servers:
            if servers.critic:
                missing = [text for text in wanted if text not in self._questions]
                self._questions |= write_questions(servers.critic, missing)
        return bool(self._questions)

    def tidy(self, kw: Keepworth) -> None:
        """Drop what no erasure reaches on another machine: texts, and checkpoints of erased banks."""
        datasets.remove_texts(self.folder)
        for path in list(self.folder.glob("*/unfinished.json")):
            if datasets.erased_since(kw, _read(path).epochs):
                shutil.rmtree(path.parent)

    def workspace(self, stage: Stage, setup: str, epochs: dict[str, int]) -> tuple[Path, dict[str, int]]:
        """A run's folder, kept if an interrupted run had the same setup, and the banks of both."""
        path = self.folder / stage / "unfinished.json"
        if path.exists() and (earlier := _read(path)).setup == setup:
            epochs = epochs | earlier.epochs
        else:
            shutil.rmtree(path.parent, ignore_errors=True)
            path.parent.mkdir()
        write_whole(path, msgspec.json.encode(_Unfinished(setup, epochs)))
        return path.parent, epochs

    def _owner(self) -> str:
        """It outlives the process, so that a restarted trainer takes its own claim back at once."""
        path = self.folder / "owner"
        if not path.exists():
            write_whole(path, uuid4().hex.encode())
        return path.read_text()


def _read(path: Path) -> _Unfinished:
    return msgspec.json.decode(path.read_bytes(), type=_Unfinished)
