"""Datasets from the journal or a public set. Memory holds one bank's journal and the episodes kept."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec.structs import replace

from keepworth.calls.activity import Cursor, ReadActivity
from keepworth.calls.journal import Export
from keepworth.calls.releases import GetEpochs
from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.errors import UnavailableError
from keepworth.schemas.events import Erase, Event, Outcome, Retrieval, Turn, decode_event
from keepworth.schemas.settings import Settings
from keepworth.schemas.stored.rows import TurnRow
from keepworth.sdk.client import Keepworth
from keepworth.streams.models.embedder import Embedder
from keepworth.trainer.data.episodes import Dataset, Episode, history
from keepworth.trainer.data.from_journal import MIN_BANK_LIMIT, OVER_BANK_LIMIT, ReplayedBank
from keepworth.trainer.data.questions import Written
from keepworth.trainer.evaluation.cases import History

SPOOL_BYTES = 16 << 20
OVER_LIMIT = "over the limit for one run"
_SPOOL_PREFIX = "spool-"
_decode_activity = msgspec.json.Decoder(Event | Cursor).decode


def read_activity(kw: Keepworth, take: Callable[[Event], None], after: Cursor | None = None) -> Cursor:
    """Hand over what has happened since a cursor, and return the next one."""
    for line in map(_decode_activity, kw.call(ReadActivity(after=after))):
        if isinstance(line, Cursor):
            return line
        take(line)
    raise UnavailableError("The answer broke off before its cursor; try again.")


def from_journal(
    kw: Keepworth, embedder: Embedder, folder: Path, questions: Mapping[str, Written] | None = None
) -> Dataset:
    """Read the journal twice: to find the banks, and again for their events once their epochs are noted.

    `questions` are those that a model wrote, by the text of the turn.
    """
    settings, tasks = kw.settings, _tasks_by_bank(map(decode_event, kw.call(Export())))
    banks = sorted(tasks)
    random.Random(settings.train_seed).shuffle(banks)
    # Banks with outcomes go first, since their targets are the surest.
    banks.sort(key=lambda bank: not tasks[bank][Outcome])
    epochs = kw.call(GetEpochs(keys=banks[: settings.train_episodes])).epochs
    dataset, share = Dataset(settings.held_out_share), settings.train_episodes // (len(banks) or 1) or 1
    room = settings.train_episodes_per_bank or max(MIN_BANK_LIMIT, share)
    with TemporaryDirectory(prefix=_SPOOL_PREFIX, dir=folder) as spool:
        _spool(kw.call(Export()), epochs, Path(spool))
        for bank in banks:
            if bank not in epochs or len(dataset.episodes) >= settings.train_episodes:
                dataset.unusable[OVER_LIMIT] += max(tasks[bank][Retrieval], tasks[bank][Outcome])
            elif events := _unspool(Path(spool, bank)):
                replayed = ReplayedBank(events[0].tenant, bytes.fromhex(bank), events, settings, room)
                episodes = list(replayed.episodes(embedder, questions, share))
                _take(dataset, replayed, episodes, bank, epochs[bank], settings)
    dataset = _without(dataset, erased_since(kw, dataset.epochs)).fit_for_gate(settings.gate_banks)
    if not dataset.by_conversation:
        dataset.demonstrations = [d for d in dataset.demonstrations if dataset.split_of(d.bank) == "train"]
    used = {each.bank for each in dataset.episodes} | {each.bank for each in dataset.demonstrations}
    dataset.epochs = {bank: epoch for bank, epoch in dataset.epochs.items() if bank in used}
    return dataset


def from_public(histories: Iterable[History], settings: Settings, embedder: Embedder) -> Dataset:
    """A set's person or topic stands for the bank, so that it lies in one split."""
    dataset = Dataset(settings.held_out_share)
    taken: Counter[str] = Counter()
    for item in histories:
        bank = bank_key("public", item.group).hex()
        rows = [
            TurnRow(turn.id, number, turn.time, turn.role, turn.text, turn.speaker, turn.conversation)
            for number, turn in enumerate(item.turns)
        ]
        for question in item.questions:
            if taken[bank] >= (settings.train_episodes_per_bank or MIN_BANK_LIMIT):
                dataset.unusable[OVER_BANK_LIMIT] += 1
            elif len(dataset.episodes) >= settings.train_episodes:
                dataset.unusable[OVER_LIMIT] += 1
            elif not question.answer:
                dataset.unusable["no answer"] += 1
            elif turns := history(rows[: question.after], question.text, settings, embedder):
                dataset.episodes.append(Episode(bank, max(t.time for t in turns), turns, question))
                taken[bank] += 1
            else:
                dataset.unusable["no turn before the retrieval"] += 1
    return dataset


def erased_since(kw: Keepworth, epochs: dict[str, int]) -> set[str]:
    now = kw.call(GetEpochs(keys=list(epochs))).epochs
    return {bank for bank, epoch in epochs.items() if now[bank] > epoch}


def _without(dataset: Dataset, banks: Collection[str]) -> Dataset:
    episodes = [episode for episode in dataset.episodes if episode.bank not in banks]
    return replace(
        dataset,
        episodes=episodes,
        demonstrations=[shown for shown in dataset.demonstrations if shown.bank not in banks],
        epochs={bank: epoch for bank, epoch in dataset.epochs.items() if bank not in banks},
        unusable=dataset.unusable
        + Counter({"erased while being read": len(dataset.episodes) - len(episodes)}),
        askable={bank: texts for bank, texts in dataset.askable.items() if bank not in banks},
    )


def save(dataset: Dataset, folder: Path) -> Path:
    """Write the episodes out for a person to read, one file a bank. No run reads them back."""
    folder /= "episodes"
    folder.mkdir(exist_ok=True)
    for episode in dataset.episodes:
        with (folder / f"{dataset.split_of(episode.unit)}-{episode.bank}.jsonl").open("ab") as file:
            file.write(msgspec.json.encode(episode) + b"\n")
    return folder


def remove_texts(folder: Path) -> None:
    """Drop saved episodes, and the spool of a run that was killed."""
    for pattern in ("episodes/*", f"{_SPOOL_PREFIX}*/*"):
        for path in folder.glob(pattern):
            path.unlink(missing_ok=True)


def _tasks_by_bank(events: Iterable[Event]) -> dict[str, Counter[type]]:
    tasks: dict[str, Counter[type]] = defaultdict(Counter)
    for event in events:
        if isinstance(event, Turn | Retrieval | Outcome):
            tasks[event.key.hex()][type(event)] += 1
    return tasks


def _spool(lines: Iterable[bytes], banks: Collection[str], folder: Path) -> None:
    waiting: dict[str, list[bytes]] = defaultdict(list)
    size = 0

    def write() -> None:
        while waiting:
            bank, held = waiting.popitem()
            with (folder / bank).open("ab") as file:
                file.writelines(line + b"\n" for line in held)

    for line in lines:
        if (bank := decode_event(line).key.hex()) in banks:
            waiting[bank].append(line)
            if (size := size + len(line)) > SPOOL_BYTES:
                write()
                size = 0
    write()


def _unspool(path: Path) -> list[Event]:
    try:
        with path.open("rb") as file:
            events = list(map(decode_event, file))
    except FileNotFoundError:  # An erasure has just removed it.
        return []
    # An export still holds what lies before a marker that no worker has applied yet.
    markers = [at for at, event in enumerate(events) if isinstance(event, Erase)]
    return events[markers[-1] + 1 :] if markers else events


def _take(
    dataset: Dataset,
    replayed: ReplayedBank,
    episodes: list[Episode],
    bank: str,
    epoch: int,
    settings: Settings,
) -> None:
    room = settings.train_episodes - len(dataset.episodes)
    dataset.episodes += episodes[:room]
    dataset.unusable += replayed.unusable + Counter({OVER_LIMIT: len(episodes) - room})
    demonstrations = list(replayed.demonstrations())[: settings.train_episodes - len(dataset.demonstrations)]
    dataset.demonstrations += demonstrations
    if not any(episode.kind == "task" and episode.question.answer for episode in episodes):
        dataset.askable[bank] = replayed.askable()
    dataset.epochs[bank] = epoch
