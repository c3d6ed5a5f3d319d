"""A bank's turns: queued when they arrive, and consumed in order by `evolved` events."""

from keepworth.processors.fold import dead_letters, forgetting, memories
from keepworth.processors.fold.state import BankState
from keepworth.processors.policy.chunks import readable
from keepworth.processors.text.tokens import estimate_tokens
from keepworth.schemas.events import Case, Dismiss, Evolved, Turn
from keepworth.schemas.stored.rows import Conversation, DeadLetterRow, Pending, TurnRow
from keepworth.schemas.stored.tables import CONVERSATIONS, DEAD_LETTERS, PENDING, TURNS

_MAX_SPEAKERS = 32  # Recall looks for these names in a query.


def on_turn(bank: BankState, event: Turn) -> None:
    row = bank.row
    turn = TurnRow(event.id, row.turns, event.time, event.role, event.text, event.speaker, event.conversation)
    turn.metadata, turn.task, turn.utc_offset_min = event.metadata or None, event.task, event.utc_offset_min
    link(bank, turn)
    if row.watched:
        forgetting.on_turn(bank, event, turn)
    if (
        turn.spoken
        and turn.speaker
        and turn.speaker not in row.speakers
        and len(row.speakers) < _MAX_SPEAKERS
    ):
        row.speakers.append(turn.speaker)
    enqueue(bank, turn, event)
    bank.count("turns")


def enqueue(bank: BankState, turn: TurnRow, event: Turn | Case) -> None:
    row = bank.row
    bank.put(TURNS, turn.id, turn)
    tokens = estimate_tokens(turn.text) if turn.spoken else 0
    bank.put(PENDING, str(turn.number), Pending(turn.id, tokens, bank.state.position))
    if row.cursor == row.turns:
        row.pending_position = bank.state.position
    row.turns += 1
    row.pending_tokens += tokens
    row.pending_received = event.received
    row.pending_exported = event.exported
    bank.count("pending_turns")


def on_evolved(bank: BankState, event: Evolved) -> bool:
    """Accept a round only if it starts at the cursor, so that a duplicate or a stale one does nothing.

    One that began before a deletion is stale too: the policy may have read, and repeated, what was deleted.
    """
    row = bank.row
    numbers = [str(row.cursor + step) for step in range(len(event.turns))]
    queued = [pending for number in numbers if (pending := bank.get(PENDING, number))]
    if event.place != row.next_round or event.turns != [item.turn for item in queued]:
        bank.count("stale_rounds")
        return False

    for number in numbers:
        bank.delete(PENDING, number)
    row.rounds += 1
    row.cursor += len(queued)
    row.pending_tokens -= sum(item.tokens for item in queued)
    if following := bank.get(PENDING, str(row.cursor)):
        row.pending_position = following.position
    bank.count("pending_turns", -len(queued))
    bank.count("rounds")
    row.prompt_tokens += event.prompt_tokens
    row.completion_tokens += event.completion_tokens
    bank.count("prompt_tokens", event.prompt_tokens)
    bank.count("completion_tokens", event.completion_tokens)

    chunk = {item.turn: turn for item in queued if (turn := bank.get(TURNS, item.turn))}
    if event.skipped:
        for turn in (turn for turn in chunk.values() if turn.case or readable(turn)):
            name = f"skipped-{turn.number}-{turn.id}"[:400]
            dead_letters.file_letter(
                bank, DeadLetterRow(name, row.name, event.time, event.skipped, f"turn {turn.id}")
            )
    memories.apply_round(bank, event, chunk)
    return True


def on_dismiss(bank: BankState, event: Dismiss) -> None:
    letter = bank.get(DEAD_LETTERS, event.letter) if event.evolve else None
    if letter and letter.skipped_turn and bank.row.cursor and (turn := bank.get(TURNS, letter.skipped_turn)):
        _queue_again(bank, turn, event.received)
    dead_letters.on_dismiss(bank, event)


def _queue_again(bank: BankState, turn: TurnRow, received: float) -> None:
    """It goes to the head of the queue, which makes any round in flight stale."""
    row, tokens = bank.row, estimate_tokens(turn.text)
    if row.cursor == row.turns:
        row.pending_position, row.pending_exported = bank.state.position, False
    row.cursor, row.rounds, row.pending_received = row.cursor - 1, row.rounds + 1, received
    row.pending_tokens += tokens
    bank.put(PENDING, str(row.cursor), Pending(turn.id, tokens, row.pending_position))
    bank.count("pending_turns")


def link(bank: BankState, turn: TurnRow) -> None:
    """System prompts and tool output have a chain of their own, which only deletion follows."""
    conversation = bank.edit(CONVERSATIONS, turn.conversation or "", Conversation)
    if not turn.spoken:
        turn.previous, conversation.last_unspoken = conversation.last_unspoken, turn.id
        return
    if conversation.last_turn and (previous := bank.get(TURNS, conversation.last_turn)):
        previous.next, turn.previous = turn.id, previous.id
        # A reply to a hidden turn tends to repeat it.
        turn.hidden = previous.hidden and (previous.role, turn.role) == ("user", "assistant")
        bank.put(TURNS, previous.id, previous)
    conversation.last_turn = turn.id
