"""Marks the points of standing instructions and safety needs, so that a recall finds them in one search.

The mark is derived, like a vector. So it reaches every memory, whichever policy or person wrote it.
"""

from keepworth.schemas.stored.rows import TAUGHT_RELEASE, Memory
from keepworth.streams.models.writer import load_classifier

CORE_TAG = "core"
_MAX_CHARS = 500
_MARKED_FROM, _HEALTH_MARKED_FROM = 0.35, 0.12


def core_tags(memory: Memory) -> list[str]:
    """Lessons are never marked. Nor is a memory that cites no turn, unless it is personal."""
    is_lesson = memory.release == TAUGHT_RELEASE or memory.section == "lessons" or memory.keys
    if memory.status != "active" or is_lesson or len(memory.text) > _MAX_CHARS:
        return []
    reading = load_classifier().glance(memory.text)
    if not (memory.sources or memory.section == "preferences" or reading.section in ("health", "people")):
        return []
    threshold = _HEALTH_MARKED_FROM if memory.section == "health" else _MARKED_FROM
    return [CORE_TAG] if reading.core >= threshold else []
