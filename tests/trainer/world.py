"""Users with an allergy, and a scripted model that keeps it only if its guideline says so."""

import re
from datetime import UTC, datetime, timedelta

from keepworth.processors.policy.llm.prompt import RULES
from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.stored.releases import Estimate, Release, Verdict
from keepworth.trainer.data.episodes import Dataset
from keepworth.trainer.mgi import critic
from tests.support.models import keeping

START = datetime(2026, 3, 1, tzinfo=UTC)
RULE = "Always keep sensitivities."
HARMFUL = "Keep nothing at all."
GATE = {"gate_banks": 8, "judged": False, "llm_concurrency": 4, "train_group": 2, "guideline_batch": 4}


def at(minutes):
    return START + timedelta(minutes=minutes)


def turn(bank, name, text, minutes=0, **fields):
    return {"type": "turn", "bank": bank, "id": name, "text": text, "time": at(minutes), **fields}


def task(bank, name, query, minutes=100, **outcome):
    shared = {"bank": bank, "task": name, "time": at(minutes)}
    return [
        {"type": "retrieval", "id": f"r-{name}", "query": query, "memories": [], **shared},
        {"type": "outcome", "id": f"o-{name}", "success": False, **shared, **outcome},
    ]


def names(split, count, tenant="default"):
    """Bank names that fall in a split."""
    found = (f"user-{number}" for number in range(10_000))
    found = (name for name in found if Dataset(0.2).split_of(bank_key(tenant, name).hex()) == split)
    return [next(found) for _ in range(count)]


def users(train=6, validation=4, gate=10):
    """Each has a city, which any guideline keeps, and a food that only they mention."""
    events = []
    for bank in names("train", train) + names("validation", validation) + names("gate", gate):
        food = f"berry{bank.removeprefix('user-')}x"
        events += [turn(bank, "t1", "I live in Ghent."), turn(bank, "t2", f"A {food} gives me a rash.", 1)]
        events += task(bank, "city", "Where do I live?", reference="Ghent")
        events += task(bank, "food", "What gives me a rash?", reference=food)
    return events


def script(*rewrites):
    """The critic offers the `rewrites` in turn, each added to the guideline that it was shown."""
    waiting = list(rewrites)

    def reply(request):
        system, case = (message["content"] for message in request["messages"])
        if system.startswith(RULES):
            return _write(system, request)
        if system == critic.NAME_SUBJECT:
            return {"subject": "..."}
        if system == critic.DIAGNOSE:
            return {"diagnosis": f"It dropped {re.search('Reference: (.*)', case + 'Reference: it')[1]}."}
        if system == critic.AGGREGATE:
            return {"patterns": [f"Reactions to food get lost: {case.splitlines()[0]}"]}
        if system == critic.REWRITE:
            guideline = case.removeprefix("Guideline:\n").partition("\n\nPatterns:")[0]
            return {"guideline": f"{guideline}\n{waiting.pop(0) if waiting else 'Be brief.'}"}
        return case.partition("The user says:")[0]

    return reply


def _write(system, request):
    wanted = () if HARMFUL in system else ("live", "rash") if RULE in system else ("live",)
    return keeping(request, {n: text for n, text in request.asked.items() if any(w in text for w in wanted)})


def release(passed=True, **fields):
    """A release with a made-up verdict, for tests of what happens after the gate."""
    score = Estimate(0.5, 0.4, 0.6)
    verdict = Verdict(passed, "A reason.", 20, 20, score, score, score)
    defaults = {"parent": "base", "stage": "guideline", "guideline": RULE, "parent_guideline": ""}
    return Release(**defaults | fields, created=datetime.now(UTC), verdict=verdict)
