"""The part of an operator's instructions that code enforces, whichever policy writes."""

import re

from keepworth.processors.policy.chunks import Proposal
from keepworth.schemas.stored.instructions import Instructions

_RULE_END = re.compile(r"(?<=[.!;])\s+|\n")
_NEVER_KEEP = re.compile(
    r"(?:[-*] )?(?:never|do not|don['’]t) (?:keep|store|save|record|remember) (?:any |anything about )?"
    r"(?P<names>.+?)(?: (?:data|information|info|details|memories))?[.!;]?"
)
_BETWEEN_NAMES = re.compile(r",? (?:and|or) |, ")


def sections_off(instructions: Instructions) -> list[str]:
    """Those switched off by name, and by a rule such as "Never keep health data."."""
    ruled_out = (name for rule in rules_in(instructions.text) for name in _ruled_out(rule, instructions))
    return list(dict.fromkeys([*instructions.off, *ruled_out]))


def rules_for_a_model(instructions: Instructions) -> list[str]:
    """The rules that nothing but a model can follow."""
    return [rule for rule in rules_in(instructions.text) if not _ruled_out(rule, instructions)]


def drop_sections_off(proposal: Proposal, instructions: Instructions) -> None:
    """Take out what would be kept in such a section, and hide its turns, or recall would return those."""
    off = sections_off(instructions)
    dropped = [edit for edit in proposal.edits if edit.section in off and edit.op != "forget"]
    proposal.edits = [edit for edit in proposal.edits if edit not in dropped]
    proposal.hidden = list(dict.fromkeys([*proposal.hidden, *(n for edit in dropped for n in edit.turns)]))


def rules_in(text: str) -> list[str]:
    return [rule for part in _RULE_END.split(text) if (rule := " ".join(part.split()))]


def _ruled_out(rule: str, instructions: Instructions) -> list[str]:
    """The sections that a rule forbids, if it says nothing else."""
    match = _NEVER_KEEP.fullmatch(rule.lower())
    names = _BETWEEN_NAMES.split(match["names"]) if match else []
    return names if set(names) <= set(instructions.section_names) else []
