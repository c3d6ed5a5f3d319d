"""The measurements of a run, step by step. They are kept in a file, so that a resumed run has them all."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from keepworth.streams.storage.files import write_whole

Series = dict[str, dict[int, float]]


@dataclass
class Curves:
    """`on_step` sees each step, and may raise to end the run."""

    path: Path
    on_step: Callable[[int, dict[str, float]], None] = lambda step, values: None

    def add(self, step: int, values: dict[str, float]) -> None:
        series = self.read()
        for name, value in values.items():
            series.setdefault(name, {})[step] = value
        write_whole(self.path, msgspec.json.encode(series))
        self.on_step(step, values)

    def read(self) -> Series:
        return msgspec.json.decode(self.path.read_bytes(), type=Series) if self.path.exists() else {}
