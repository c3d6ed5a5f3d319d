"""An operator's instructions, with a model and without."""

import pytest

import keepworth
from keepworth.processors.policy.instructions import rules_for_a_model, sections_off
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.stored.instructions import Instructions


@pytest.mark.parametrize(
    ("text", "off", "left"),
    [
        ("Never keep health data.", ["health"], []),
        ("Don't store plans or billing details; be brief.", ["plans", "billing"], ["be brief."]),
        ("Never keep health data of children.", [], ["Never keep health data of children."]),
        ("Never keep health or money data.", [], ["Never keep health or money data."]),
        ("Always keep health data.", [], ["Always keep health data."]),
    ],
)
def test_only_a_rule_that_names_whole_sections_is_followed_by_code(text, off, left):
    instructions = Instructions(text, {"billing": "Invoices."})
    assert (sections_off(instructions), rules_for_a_model(instructions)) == (off, left)


def test_without_a_model_a_section_is_off_and_the_other_rules_are_named(tmp_path, caplog):
    with keepworth.connect(tmp_path) as kw:
        view = kw.instruct("Never keep health data. Write in French.", sections={"Billing": "Invoices."})
        assert (view.closed, view.unfollowed) == (
            ["health"],
            ["Write in French.", "Fill the section billing."],
        )
        assert "Write in French." in view.notice and view.notice in caplog.text
    with keepworth.connect(tmp_path) as kw:
        for tenant in (kw, kw.tenant("other")):
            tenant.bank("a").add(["I am allergic to sesame.", "I live in Ghent."])
        kw.flush()
        assert [memory.text for memory in kw.bank("a").memories()] == ["I live in Ghent."]
        assert "sesame" not in kw.bank("a").recall("Am I allergic to sesame?").as_prompt()
        assert len(kw.tenant("other").bank("a").memories()) == 2


def test_each_argument_replaces_only_its_own_part(tmp_path):
    with keepworth.connect(tmp_path) as kw:
        kw.instruct("Be brief.", sections={"billing": "Invoices."}, off=["billing", "Plans"])
        kw.instruct(sections={})
        for wrong in ({"off": ["helth"]}, {"sections": {"skip": ""}}, {"text": "x" * 4001}):
            with pytest.raises(InvalidError):
                kw.instruct(**wrong)
        view = kw.instruct()
        assert (view.text, view.sections, view.off) == ("Be brief.", {}, ["plans"])
        assert kw.instruct("", off=[]).notice is None


def test_a_model_gets_them_beside_any_guideline_and_cannot_open_a_section(llm, promote):
    kw, model = llm(lambda request: {"1": "billing", "2": "facts", "3": "health"})
    assert kw.instruct("Never keep health data. Be brief.", sections={"billing": "Invoices."}).notice is None
    promote(kw, guideline="Keep everything.")
    kw.bank("a").add(["Invoices go to Noor.", "I am allergic to sesame.", "The rash is back."])
    kw.flush()
    system = model.requests[-1]["messages"][0]["content"]
    assert system.index("Keep everything.") < system.index("Invoices.") < system.index("Be brief.")
    assert [(memory.section, memory.text) for memory in kw.bank("a").memories()] == [
        ("billing", "Invoices go to Noor.")
    ]
