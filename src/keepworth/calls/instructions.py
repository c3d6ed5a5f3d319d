"""Instructions: the operator's rules for what is remembered, and the sections to remember it in."""

import re
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from keepworth.calls import Call, Route
from keepworth.calls._changes import file_document
from keepworth.processors.policy.instructions import rules_for_a_model, sections_off
from keepworth.schemas.api.status import Caller
from keepworth.schemas.errors import ConflictError, InvalidError
from keepworth.schemas.events import Name, Version
from keepworth.schemas.stored.instructions import (
    INSTRUCTIONS_NAME,
    INSTRUCTIONS_SHELF,
    SECTIONS,
    SKIP,
    Instructions,
    InstructionText,
    OwnSections,
)
from keepworth.streams.index import releases as stored

if TYPE_CHECKING:
    from keepworth.streams.hosts.node import Node

_SECTION_NAME = re.compile(r"\w[\w -]{0,39}")


class InstructionsView(Struct):
    """`closed` has every section in which nothing is kept: those `off`, and those that the text rules out.

    With no model, `unfollowed` has the rules that have no effect, and `notice` says so.
    """

    text: str
    sections: dict[str, str]
    off: list[str]
    closed: list[str]
    built_in: list[str]
    unfollowed: list[str]
    notice: str | None
    version: int


class ShowInstructions(Call[InstructionsView], kw_only=True):
    """The tenant's instructions, and which of them cannot be followed."""

    route = Route("GET", "/v1/instructions", "read")

    def run(self, node: "Node", caller: Caller) -> InstructionsView:
        return _view(node, stored.instructions(node.index, caller.tenant))


class Instruct(Call[InstructionsView], kw_only=True):
    """Set the tenant's instructions for later turns. Each field that is given replaces the one before.

    `sections` are the operator's own, each with what belongs in it. Nothing is kept in those that are `off`.
    With the `version` that you read, it is refused if that is stale.
    """

    route = Route("POST", "/v1/instructions", "admin")
    text: InstructionText | None = None
    sections: OwnSections | None = None
    off: Annotated[list[Name], Meta(max_length=100)] | None = None
    version: Version | None = None

    def run(self, node: "Node", caller: Caller) -> InstructionsView:
        old = stored.instructions(node.index, caller.tenant)
        if self.version not in (None, old.version):
            raise ConflictError("The instructions have changed since you read them; read them again.")
        text = old.text if self.text is None else self.text.strip()
        sections = old.sections if self.sections is None else _own_sections(self.sections)
        known = Instructions(sections=sections).section_names
        off = [name for name in old.off if name in known] if self.off is None else list(map(_name, self.off))
        if unknown := [name for name in off if name not in known]:
            raise InvalidError(f"There is no section {unknown[0]!r}; choose from {', '.join(known)}.")
        new = Instructions(text, sections, list(dict.fromkeys(off)), old.version)
        if new != old:
            new = replace(new, version=old.version + 1)
            file_document(node, caller, INSTRUCTIONS_SHELF, INSTRUCTIONS_NAME, new, old.version)
        return _view(node, new)


def _name(text: str) -> str:
    return " ".join(text.lower().split())


def _own_sections(given: dict[str, str]) -> dict[str, str]:
    sections = {_name(name): " ".join(purpose.split()) for name, purpose in given.items()}
    for name in sections:
        if name == SKIP or not _SECTION_NAME.fullmatch(name):
            raise InvalidError(
                f"A section's name is up to 40 letters, digits, spaces or dashes, and is not {SKIP!r}."
            )
    return sections


def _view(node: "Node", instructions: Instructions) -> InstructionsView:
    closed, unfollowed = sections_off(instructions), []
    if not any(status.has_model for status in node.progress.statuses()):
        unfilled = [name for name in instructions.sections if name not in closed]
        unfollowed = rules_for_a_model(instructions) + [f"Fill the section {name}." for name in unfilled]
    notice = (
        f"No model is set, so these cannot be followed: {' '.join(f'“{rule}”' for rule in unfollowed)} "
        f"Set KEEPWORTH_LLM_URL, or switch off any of the sections {', '.join(SECTIONS)}."
    )
    text, sections, off = instructions.text, instructions.sections, instructions.off
    return InstructionsView(
        text,
        sections,
        off,
        closed,
        [*SECTIONS],
        unfollowed,
        notice if unfollowed else None,
        instructions.version,
    )
