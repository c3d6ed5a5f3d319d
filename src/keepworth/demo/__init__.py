"""The demo: a made-up support log through the real pipeline."""

import random
import shutil
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from itertools import cycle
from pathlib import Path
from typing import Any

import msgspec

from keepworth.schemas.errors import InvalidError
from keepworth.sdk.client import Keepworth, connect
from keepworth.streams.stages.purge import TRAINING_FOLDER
from keepworth.streams.storage.damage import PARTS, Seal
from keepworth.streams.storage.data_folder import holds_store, own_folder

WEEKS, STALE_AFTER_WEEK, TICKETS_A_DAY = 6, 2, 12
Say = Callable[[str], None]


class Chat(msgspec.Struct):
    bank: str
    days_ago: int
    turns: list[str]


class Ticket(msgspec.Struct):
    context: str
    query: str
    helps: list[str]


class Mishap(msgspec.Struct):
    """A ticket that goes wrong, and a like one from another customer."""

    query: str
    feedback: str
    later_query: str


class Story(msgspec.Struct):
    chats: list[Chat]
    playbook: dict[str, str]
    tickets: list[Ticket]
    goes_stale: str
    learned_later: dict[str, str]
    mishap: Mishap


def run_demo(folder: Path, say: Say) -> bool:
    """Tell the story, and return whether the replay agreed. No setting can point it at a real store."""
    story = msgspec.json.decode(files(__name__).joinpath("support.json").read_bytes(), type=Story)
    clear_folder(folder)
    with connect(folder, kafka=None, qdrant=None, llm_url=None, llm_model=None, tenant=None) as kw:
        _show_profile(kw, story, say)
        _show_outcomes(kw, story, say)
        _show_lesson(kw, story, say)
        verified = kw.replay()
    say("\n5. The journal alone rebuilds all of it, with no model call\n")
    say(f"   live     {verified.stored_digest}\n   replayed {verified.digest}")
    say(f"   The replay of {verified.records:,} records {'agrees' if verified.agrees else 'DISAGREES'}.")
    return verified.agrees


def clear_folder(folder: Path) -> None:
    """Remove an earlier demo's store, and nothing else."""
    marker = folder / "demo"
    if folder.is_dir() and any(folder.iterdir()) and not (marker.is_file() and holds_store(folder)):
        raise InvalidError(f"{folder} holds files that are not a demo's; name a new folder with --data.")
    with own_folder(folder):
        marker.touch()
        Seal(folder).remove()
        for name in (*PARTS, TRAINING_FOLDER, "spool"):
            if (folder / name).is_dir():
                shutil.rmtree(folder / name)


def _ago(days: float) -> datetime:
    return datetime.now(UTC) - timedelta(days=days)


def _show_profile(kw: Keepworth, story: Story, say: Say) -> None:
    bank = kw.bank(story.chats[0].bank)
    *earlier, latest = (chat for chat in story.chats if chat.bank == bank.name)
    say(f"1. A profile forms from the support chats of {bank.name}\n")
    kw.send(event for chat in story.chats if chat is not latest for event in _turns(chat))
    kw.flush()
    say(_indented("\n".join(f"> {text}" for chat in earlier for text in chat.turns[::2])) + "\n")
    say(_indented(bank.profile()))

    say(f"\n2. A fact changes\n\n   > {latest.turns[0]}\n")
    kw.send(_turns(latest))
    kw.flush()
    say('   recall("Which plan is the customer on?")')
    for hit in bank.recall("Which plan is the customer on?", k=2).hits:
        say(f"   {hit.time.date()}  {hit.status:9} {hit.text}")


def _turns(chat: Chat) -> Iterator[dict[str, Any]]:
    for number, (role, text) in enumerate(zip(cycle(("user", "assistant")), chat.turns, strict=False)):
        time = _ago(chat.days_ago) + timedelta(minutes=number)
        where = {"bank": chat.bank, "conversation": f"chat-{chat.days_ago}"}
        yield {"type": "turn", "time": time, "role": role, "text": text, **where}


def _show_outcomes(kw: Keepworth, story: Story, say: Say) -> None:
    playbook, rng = kw.bank("playbook"), random.Random(7)
    _write_down(kw, story.playbook, week=0)
    say("\n3. A stale memory sinks (the outcomes are simulated)\n")
    say(f'   The agent\'s playbook says: "{story.playbook[story.goes_stale]}"')
    say(f"   After week {STALE_AFTER_WEEK} that form is withdrawn, and no one tells Keepworth.")
    say(f"   After week {STALE_AFTER_WEEK + 1} the new way is written down, and the old one is left in.\n")
    say("   week  tickets solved  its worth  its lift  first answer on refunds")
    for week in range(WEEKS):
        if week == STALE_AFTER_WEEK + 1:
            _write_down(kw, story.learned_later, week)
        solved = [_work_a_day(kw, story, 7 * week + day, rng) for day in range(7)]
        stale = playbook.why(story.goes_stale).memory
        first = playbook.recall(story.tickets[0].query, k=1).hits[0].id
        rate = sum(solved) / (7 * TICKETS_A_DAY)
        say(f"   {week + 1:4}  {rate:14.0%}  {stale.worth:9.2f}  {stale.lift:+8.2f}  {first}")


def _show_lesson(kw: Keepworth, story: Story, say: Say) -> None:
    first, second, mishap = kw.bank(story.chats[0].bank), kw.bank(story.chats[-1].bank), story.mishap
    say("\n4. A failure becomes a lesson for every customer\n")
    first.recall(mishap.query, task="ticket-a", also=["playbook"])
    first.outcome("ticket-a", success=False, feedback=mishap.feedback, teach="playbook")
    kw.flush()
    say(f'   {first.name}: "{mishap.query}" The agent fails, and a supervisor says:')
    say(f'   "{mishap.feedback}"\n\n   {second.name}: "{mishap.later_query}" The agent is given:')
    found = second.recall(mishap.later_query, k=1, task="ticket-b", also=["playbook"])
    second.outcome("ticket-b", success=True)
    kw.flush()
    say(_indented(found.as_prompt()))
    why = kw.bank("playbook").why(found.hits[0].id)
    source = ", ".join(f"{each.task} of {each.bank}" for each in why.taught_by)
    say(f"\n   It works. The lesson came from {source}, and its worth is now {why.memory.worth:.2f}.")


def _write_down(kw: Keepworth, advice: dict[str, str], week: int) -> None:
    shared = {"type": "memory", "bank": "playbook", "section": "playbook", "time": _ago(7 * (WEEKS - week))}
    kw.send({**shared, "id": name, "text": text} for name, text in advice.items())
    kw.flush()


def _work_a_day(kw: Keepworth, story: Story, day: int, rng: random.Random) -> int:
    """The agent acts on its best hit. It mostly succeeds if that advice is right, and fails if not."""
    events: list[dict[str, Any]] = []
    solved: list[bool] = []
    for number, ticket in zip(range(TICKETS_A_DAY), cycle(story.tickets), strict=False):
        (hit,) = kw.bank("playbook").recall(ticket.query, k=1, context=ticket.context).hits
        stale = hit.id == story.goes_stale and day >= 7 * STALE_AFTER_WEEK
        solved.append(rng.random() < (0.88 if hit.id in ticket.helps and not stale else 0.08))
        # A live agent passes `task` to `recall`. These retrievals are sent by hand, to date them in the past.
        time = _ago(7 * WEEKS - day - number / TICKETS_A_DAY)
        task = {"bank": "playbook", "task": f"ticket-{day}-{number}", "context": ticket.context, "time": time}
        events.append({"type": "retrieval", "query": ticket.query, "memories": [{"id": hit.id}], **task})
        events.append({"type": "outcome", "success": solved[-1], **task})
    kw.send(events)
    kw.flush()
    return sum(solved)


def _indented(text: str) -> str:
    return "\n".join(f"   {line}" for line in text.splitlines() if line)
