"""Agents that reason and call tools in plain text, as those of LangChain, CrewAI, smolagents and DSPy do."""

import re
from collections.abc import Iterator

from keepworth.processors.intake.spelling import first_of
from keepworth.processors.intake.tool_turns import call_turn, result_turn
from keepworth.streams.importers.records import Event

_STEP = re.compile(
    r"^(Thought|Action|Action Input|Observation|Function Name|Function Input|Function Output|"
    r"Final Answer|Answer):",
    re.MULTILINE,
)
_MEANINGS = {
    **dict.fromkeys(("Action", "Function Name"), "name"),
    **dict.fromkeys(("Action Input", "Function Input"), "arguments"),
    **dict.fromkeys(("Observation", "Function Output"), "result"),
    **dict.fromkeys(("Final Answer", "Answer"), "answer"),
}
_CREW_TASK = re.compile(r"Current Task: (.+?)\n\nThis is the expect(?:ed)? criteria for", re.DOTALL)
_THINKING = re.compile(r"<(think(?:ing)?)>.*?(?:</\1>|\Z)", re.DOTALL)
_SMOL_TASK, _SMOL_CALL = "New task:\n", re.compile(r"^Calling tools:\n\[\{", re.MULTILINE)
_DSPY_FIELD = re.compile(r"^\[\[ ## (\w+) ## \]\]$", re.MULTILINE)
_DSPY_REQUEST = "\n\nRespond with the corresponding output fields"
_DSPY_SPOKEN = {
    "user": ("question", "query", "message", "user_message", "user_input", "user_request"),
    "assistant": ("answer", "response", "reply"),
}


def without_scratchpad(turns: list[Event]) -> list[Event]:
    """A turn that holds more than its speaker's words gets `said`, and its tool steps become turns."""
    kept: list[Event] = []
    call: Event = {}
    for turn in _unframed(turns):
        text = str(turn.get("said", turn["text"]))
        if ":" not in text:
            kept.append(turn)
        elif turn["role"] == "assistant" and _is_scratchpad(text):
            steps = dict(_steps(text))
            kept.append(turn | {"said": steps.get("answer", "") if "name" not in steps else ""})
            call = steps if "name" in steps else {}
            if call:
                kept.append(call_turn(call))
            if "result" in steps:
                kept.append(result_turn(call, steps["result"]))
        elif turn["role"] == "user" and call and text.startswith("Observation:"):
            kept += [turn | {"said": ""}, result_turn(call, text.removeprefix("Observation:"))]
        elif turn["role"] == "user" and (task := _CREW_TASK.match(text)):
            kept.append(turn | {"said": task[1].strip()})
        else:
            kept.append(turn)
    return kept


def _unframed(turns: list[Event]) -> Iterator[Event]:
    """Without a model's thinking, and what smolagents and DSPy write in either speaker's name."""
    after_call = is_example = False
    for turn in turns:
        role, said = turn["role"], turn["text"]
        if role == "assistant" and (thinking := _THINKING.match(said)):
            said = said[thinking.end() :].lstrip()
        if role == "tool":
            after_call = False
        elif _DSPY_FIELD.match(said):
            is_example = _DSPY_REQUEST not in said if role == "user" else is_example
            _, *parts = _DSPY_FIELD.split(said.partition(_DSPY_REQUEST)[0])
            fields = {} if is_example else dict(zip(parts[::2], parts[1::2], strict=True))
            said = first_of(fields, _DSPY_SPOKEN[role]) or ""
        elif role == "assistant":
            after_call = bool(_SMOL_CALL.search(said))
            said = "" if after_call else said
        elif said.startswith(_SMOL_TASK):
            said = said.removeprefix(_SMOL_TASK)
        elif after_call:
            said = ""
        yield turn if said == turn["text"] else turn | {"said": said.strip()}


def _is_scratchpad(text: str) -> bool:
    """A reply may use one of the labels in passing, so it takes a pair that prose does not have."""
    if not ("Thought:" in text or " Input:" in text or "Final Answer:" in text):
        return False
    labels = set(_STEP.findall(text))
    is_crew = text.startswith("I now can give a great answer")  # CrewAI's prompt ends with "Thought:".
    acts = not labels.isdisjoint(("Action Input", "Function Input"))
    return acts or ((is_crew or text.startswith("Thought:")) and bool(labels - {"Thought"}))


def _steps(text: str) -> Iterator[tuple[str, str]]:
    labels = list(_STEP.finditer(text))
    for label, following in zip(labels, [*labels[1:], None], strict=True):
        meaning = _MEANINGS.get(label[1], "thought")
        if following is None or meaning in ("answer", "result"):  # These may hold labels of their own.
            yield meaning, text[label.end() :].strip()
            return
        yield meaning, text[label.end() : following.start()].strip()
