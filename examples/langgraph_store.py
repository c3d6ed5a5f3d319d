"""A LangGraph graph whose long-term store is Keepworth. Its nodes use only LangGraph's own interface.

    pip install langgraph
    python examples/langgraph_store.py

It needs no model: where an agent would call one, it prints what the model would be told.
"""

import asyncio
from dataclasses import dataclass
from uuid import uuid4

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime

import keepworth
from keepworth.integrations.langgraph import KeepworthStore


@dataclass
class Context:
    user: str


def route(state: MessagesState) -> str:
    return "note" if state["messages"][-1].text.startswith("Remember: ") else "answer"


def note(state: MessagesState, runtime: Runtime[Context]) -> MessagesState:
    fact = state["messages"][-1].text.removeprefix("Remember: ")
    runtime.store.put(("users", runtime.context.user), uuid4().hex, {"text": fact, "source": "chat"})
    return {"messages": [("assistant", "Noted.")]}


async def answer(state: MessagesState, runtime: Runtime[Context]) -> MessagesState:
    namespace, question = ("users", runtime.context.user), state["messages"][-1].text
    found = await runtime.store.asearch(namespace, query=question, filter={"source": "chat"}, limit=1)
    return {"messages": [("assistant", " ".join(item.value["text"] for item in found) or "I do not know.")]}


builder = StateGraph(MessagesState, context_schema=Context).add_node(note).add_node(answer)
builder.add_conditional_edges(START, route, ["note", "answer"])


async def main() -> None:
    async with keepworth.connect_async() as kw:
        graph = builder.compile(store=KeepworthStore(kw, index={"fields": ["text"]}))
        for user, said in (
            ("alice", "Remember: I am allergic to peanuts."),
            ("alice", "Remember: My flight to Oslo leaves on Friday."),
            ("alice", "Is there any food that I must avoid?"),
            ("bob", "Is there any food that I must avoid?"),
        ):
            result = await graph.ainvoke({"messages": [("user", said)]}, context=Context(user))
            print(f"{user}> {said}\n{result['messages'][-1].text}")


if __name__ == "__main__":
    asyncio.run(main())
