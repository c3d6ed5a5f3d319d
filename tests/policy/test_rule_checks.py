import random

import pytest

from keepworth.processors.policy.llm.checks import CHECK, MAX_RULES, Rule, checkable_rules, correct_guesses
from keepworth.processors.policy.llm.prompt import FIRST_GUIDELINE, Background, render_prompt
from keepworth.schemas.events import Edit
from keepworth.schemas.stored.instructions import Instructions
from keepworth.schemas.stored.rows import TurnRow
from tests.support.models import CutOff
from tests.trainer.world import START

SAID = [
    "I earn 52,000 a year.",
    "I live in Ghent.",
    "Why is my refund late?",
    "Where do invoices go?",
    "Hello!",
]
WORDS = {"salaries": "earn", "refunds": "refund", "Invoices": "invoices"}


def small_model(request):
    """It copies the guess, but knows what one message is about."""
    system, text = (message["content"] for message in request["messages"])
    if system != CHECK:
        return request.guesses
    question, message = text.split("\n")
    return CutOff("Yes" if any(s in question and word in message for s, word in WORDS.items()) else "No")


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        ("Don't store salaries. Always remember refunds!", [Rule("refunds", None), Rule("salaries", "skip")]),
        ("- Leave out surnames", [Rule("surnames", "skip")]),
        ("Never keep health data.", []),  # Code enforces that one.
        ("Never keep medicines unless they matter. Keep it short. Write in French.", []),
    ],
)
def test_the_rules_that_name_a_subject_are_found(text, rules):
    assert checkable_rules(FIRST_GUIDELINE, Instructions(text)) == rules


def test_a_long_guideline_cannot_crowd_out_the_operator():
    guideline = "\n".join(f"Always keep subject {number}." for number in range(50))
    rules = checkable_rules(guideline, Instructions("Never keep salaries."))
    assert len(rules) == MAX_RULES and rules[-1] == Rule("salaries", "skip")


@pytest.mark.parametrize(
    ("checked", "kept"),
    [(True, {SAID[1]: "identity", SAID[2]: "facts", SAID[3]: "billing"}), (False, None)],
)
def test_a_model_that_copies_the_guess_follows_rules(llm, promote, checked, kept):
    kw, model = llm(small_model, llm_rule_checks=checked)
    kw.instruct("Never keep salaries.", sections={"billing": "Invoices."})
    promote(kw, guideline="Always keep refunds. Always keep salaries.")
    kw.bank("a").add(SAID)
    kw.flush()
    found = {memory.text: memory.section for memory in kw.bank("a").memories()}
    if checked:
        assert found == kept
        spent = sum(len(request.text) // 4 for request in model.requests)
        assert kw.status().counts["prompt_tokens"] == spent
    else:
        assert sorted(found) == SAID[:2] and len(model.requests) == 1


def test_a_refused_rewording_does_not_bring_back_what_a_rule_left_out(llm, promote):
    invented = {"1": [{"section": "work", "text": "Owns a yacht."}]}
    kw, _ = llm(lambda request: invented if request.guesses else small_model(request))
    promote(kw, guideline="Never keep salaries.")
    kw.bank("a").add(SAID[0])
    kw.flush()
    assert not kw.bank("a").memories()


def test_only_the_guess_changes_and_what_the_operator_forbids_is_never_guessed():
    draw = random.Random(0)
    for _ in range(200):
        texts = ["\n\n".join(draw.sample("abc", draw.randint(1, 3))) + " zebra" for _ in range(4)]
        turns = [TurnRow(f"t{at}", at, START, "user", text) for at, text in enumerate(texts)]
        draft = [Edit("add", t.text, draw.choice(["health", "work"]), turns=[t.id]) for t in turns[::2]]
        given = Instructions("Never keep <a>. Always keep <b>.", {"own": "<c>"})
        prompt = render_prompt("", turns, [], background=Background(given, draft))
        before = prompt.messages[-1]["content"].splitlines()

        def ask(prompts):
            lines = (each[-1]["content"].split("\nMessage: ") for each in prompts)
            return ["Yes" if asked.split("<")[1][0] in said.split() else "<think>" for asked, said in lines]

        correct_guesses([prompt], checkable_rules("Always keep <a>. Never keep <b>.", given), ask)
        after = prompt.messages[-1]["content"].splitlines()
        assert (after[:-2], after[-1]) == (before[:-2], before[-1])
        for number, turn in enumerate(turns, 1):
            words, guess = turn.text.split(), prompt.guess(turn)
            assert f'"{number}": "{guess}"' in after[-2]
            assert (guess == "skip") == ("a" in words)
            if prompt.drafted_section(turn) == "health" and "b" not in words:
                assert guess in ("skip", "health")


def test_the_prompt_leans_to_keeping_only_while_no_rule_is_at_stake():
    def prompt(instructions):
        turns, draft = [TurnRow("t", 0, START, "user", SAID[0])], [Edit("add", SAID[0], "work", turns=["t"])]
        return render_prompt(
            FIRST_GUIDELINE, turns, [], background=Background(Instructions(instructions), draft)
        )

    plain, lean = prompt(""), "if in doubt, keep"
    assert lean in plain.messages[-1]["content"]
    assert lean not in prompt("Keep only what concerns the order.").messages[-1]["content"]
    correct_guesses([plain], [Rule("salaries", "skip")], lambda asked: ["yes"] * len(asked))
    assert lean not in plain.messages[-1]["content"]
