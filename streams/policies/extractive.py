"""The `extractive` policy: it keeps speakers' lasting statements in their own words, and needs no LLM."""

from collections.abc import Sequence

from keepworth.processors.policy.chunks import Proposal
from keepworth.processors.policy.extractive.extract import extract
from keepworth.processors.policy.extractive.statements import Statement, statements
from keepworth.schemas.events import Edit
from keepworth.schemas.stored.rows import TurnRow
from keepworth.streams.index.bank_reader import BankReader
from keepworth.streams.index.base import Index
from keepworth.streams.index.neighbours import Vectors
from keepworth.streams.models.embedder import Embedder
from keepworth.streams.models.writer import encoder, load_classifier
from keepworth.streams.policies.base import Round

RELEASE = "extractive"


class ExtractivePolicy:
    def __init__(self, index: Index, embedder: Embedder) -> None:
        self._index, self._embedder = index, embedder

    def propose(self, round: Round) -> Proposal:
        voices = (turn for turn in round.turns if turn.role == "user" or turn.speaker)
        said = [(turn, each) for turn in voices for each in statements(turn, round.turn, load_classifier())]
        edits = self.edits(round, said) if said else []
        return Proposal(edits, sorted({name for edit in edits for name in edit.memories}), RELEASE)

    def edits(self, round: Round, said: Sequence[tuple[TurnRow, Statement]]) -> list[Edit]:
        """Statements as edits, with repeats joined and older statements marked."""
        texts = [statement.text for _, statement in said]
        encoder().embed(texts)  # One call costs less than many, and the vectors are then cached.
        load_classifier().expect(texts)
        reader = BankReader(self._index, round.bank.tenant, round.key)
        vectors = Vectors(reader, encoder(), indexed=self._embedder is encoder())
        return extract(round.key, said, round.memories(), vectors.similarities, load_classifier())

    def close(self) -> None:
        """It holds nothing."""
