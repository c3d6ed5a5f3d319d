"""The tokens that a run asks of model servers, for `keepworth usage`."""

import threading
from collections import Counter
from collections.abc import Iterable
from uuid import uuid4

from keepworth.calls.usage import RecordUsage
from keepworth.processors.text.tokens import estimate_tokens
from keepworth.schemas.stored.usage import Role, RunUsage
from keepworth.streams.models.chat import Completion
from keepworth.trainer.data.episodes import Episode


class Meter:
    """Safe to share between threads. A critic's prompt mixes banks, so they share the total."""

    def __init__(self) -> None:
        self._name, self._usage, self._lock = uuid4().hex, RunUsage({}, {}), threading.Lock()

    def count(self, role: Role, completion: Completion) -> None:
        with self._lock:
            read, written = self._usage.tokens.get(role, (0, 0))
            self._usage.tokens[role] = read + completion.prompt_tokens, written + completion.completion_tokens

    def share_among(self, episodes: Iterable[Episode]) -> None:
        """Each bank by the length of its episodes."""
        lengths: Counter[str] = Counter()
        for episode in episodes:
            lengths[episode.bank] += sum(estimate_tokens(turn.text) for turn in episode.turns)
        self._usage.banks = dict(lengths)

    def record(self) -> RecordUsage | None:
        """The call that stores the count so far, if there is one. Making it twice counts once."""
        with self._lock:
            usage = RunUsage({**self._usage.tokens}, self._usage.banks)
        return RecordUsage(name=self._name, usage=usage) if usage.tokens else None
