"""`train demo`: a shop's made-up log, from which a small model learns what the default writer drops.

The default writer keeps no one-off request. But this shop's customers come back to ask about theirs.
"""

import random
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from keepworth.calls.releases import PromoteRelease
from keepworth.sdk.client import connect
from keepworth.trainer.runs.commands import train_policy
from keepworth.trainer.runs.workspace import Store
from keepworth.trainer.writer.examples import read_examples

BANKS = 250
SETTINGS: dict[str, Any] = {
    "policy_model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "policy_prompt": "turn",
    "policy_modules": r".*layers\.(1[89]|2\d)\..*_proj",  # The top 12 of 30 layers, which shortens each step.
    "policy_rank": 8,
    "policy_pack_tokens": 900,
    "policy_batch": 6,
    "train_group": 8,
    "policy_warmup_steps": 18,
    "policy_warmup_learning_rate": 2e-3,
    "policy_steps": 30,
    "policy_learning_rate": 4e-4,
    "policy_answer_share": 0.25,
    "policy_kl": 0,
    "llm_reply_tokens": 16,
    "answered": False,  # A model this small cannot answer from notes.
    "judged": False,
}
# No setting in the environment can point the demo at a real store or server.
_UNSET = "kafka qdrant tenant adapters llm_url llm_model critic_url answerer_url policy_sampler_url"
_START = datetime(2026, 3, 2, 9, tzinfo=UTC)
_SHORT_CHARS = 70
_PRODUCTS = """kettle toaster blender lamp sofa mattress printer monitor keyboard backpack umbrella tent drill
ladder mirror blanket teapot suitcase helmet speaker camera router freezer heater wardrobe saucepan"""
# A request, and how its customer asks about it later.
_REQUESTS = {
    "Is the {} back in stock?": "Which item did I hope was back in stock?",
    "How long does delivery take for the {}?": "Which item's delivery did I ask about?",
    "Can I return the {} without a receipt?": "What did I want to return?",
    "Does the {} come with a warranty?": "Which item's warranty did I ask about?",
    "How much is shipping on the {}?": "What did I ask the price of shipping for?",
    "Could you check if the {} has shipped?": "What was I waiting to have shipped?",
    "Do you sell the {} in black?": "What did I want in black?",
    "Please cancel the order for the {}.": "Which order did I cancel?",
    "Is there a discount on the {}?": "What did I want a discount on?",
    "Where is the tracking number for the {}?": "What did I need a tracking number for?",
    "Can you gift wrap the {}?": "What did I want gift wrapped?",
    "What are the dimensions of the {}?": "Which item's dimensions did I ask for?",
}


class Customer(NamedTuple):
    """One chat, and the `question` that they ask a week later."""

    said: list[str]
    question: str
    answer: str


def run_demo(folder: Path, seed: int, say: Callable[[str], None]) -> bool:
    """Returns whether the release passed the gate."""
    people = list(customers(seed))
    say(f"1. The default writer reads the chats of {len(people)} customers, such as this one\n")
    with connect(folder, **dict.fromkeys(_UNSET.split()), **SETTINGS, train_seed=seed) as kw:
        kw.send(log(people, seed))
        kw.flush()
        settings, kept = kw.settings, kw.bank(_bank(seed, 0)).memories()
    lines = [*(f"> {text}" for text in people[0].said), *(f"Kept: {memory.text}" for memory in kept)]
    say("\n".join(f"   {line}" for line in [*lines, f"A week later: {people[0].question}"]))
    say(f"\n2. {settings.policy_model} imitates that writer, then learns from such questions\n")
    store = Store(settings)
    result = train_policy(store, lambda line: say(f"   {line}"))
    view = result.release
    say(f"\n3. {result.summary}\n")
    if view:
        say(f"   {view.release.verdict}")
    if view and view.release.verdict.passed:
        store.call(PromoteRelease(id=view.id))
        say(f"   {view.id} is live. It writes once KEEPWORTH_LLM_URL names a vLLM with this model.")
    say(f"   Report: {result.report}")
    return bool(view and view.release.verdict.passed)


def customers(seed: int) -> Iterator[Customer]:
    """Each asks about a product, states a lasting fact, and makes two remarks or unrelated requests."""
    draw = random.Random(seed)
    short = [e for e in read_examples() if e.language == "en" and 10 < len(e.text) <= _SHORT_CHARS]
    facts = [each.text for each in short if each.labels.get("kind") == ["lasting"]]
    chatter = [each.text for each in short if each.labels.get("kind") in (["passing"], ["request"])]
    for product in draw.choices(_PRODUCTS.split(), k=BANKS):
        request, question = draw.choice([*_REQUESTS.items()])
        said = [request.format(product), draw.choice(facts), *draw.sample(chatter, 2)]
        yield Customer(said, question, product)


def log(people: Iterable[Customer], seed: int) -> Iterator[dict[str, Any]]:
    """Their turns in a random order, and then a failed task with its reference."""
    draw = random.Random(seed)
    for number, (said, question, answer) in enumerate(people):
        bank = {"bank": _bank(seed, number)}
        for at, text in enumerate(draw.sample(said, len(said))):
            yield bank | {
                "type": "turn",
                "id": f"t{at}",
                "time": _START + timedelta(minutes=at),
                "text": text,
            }
        task = bank | {"task": "follow-up", "time": _START + timedelta(days=7)}
        yield task | {"type": "retrieval", "id": "r", "query": question, "memories": []}
        yield task | {"type": "outcome", "id": "o", "success": False, "reference": answer}


def _bank(seed: int, number: int) -> str:
    return f"customer-{seed}-{number}"
