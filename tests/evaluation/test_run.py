import json
import re

import pytest

from keepworth.schemas.errors import InvalidError, UnavailableError
from keepworth.schemas.settings import load_settings
from keepworth.trainer.evaluation.report import summarise
from keepworth.trainer.evaluation.run import METHODS, Plan, evaluate
from tests.support.models import Fault, keep_every_turn, scripted_model
from tests.support.processes import run_cli


def attentive(request):
    """Keeps everything, and chooses jazz only if its notes speak of it."""
    if "response_format" in request:
        return keep_every_turn(request)
    if "profile of a user" in request.text:
        return request["messages"][1]["content"]
    return "(B)" if "love jazz" in request.text else "(A)"


def run(name, data, settings=None, **plan):
    plan = Plan(out=data.parent / "out", **plan)
    results, file = evaluate(name, data / name, plan, load_settings(**settings or {}), lambda _: None)
    return summarise(results, str(file))


def means(report, measure):
    return {f.method: f.mean for f in report.figures if (f.measure, f.category) == (measure, "all")}


def test_without_a_model_retrieval_is_scored_and_the_users_store_is_untouched(data, tmp_path):
    mine = {"KEEPWORTH_DATA": str(tmp_path / "mine"), "KEEPWORTH_TENANT": "acme"}
    done = run_cli("eval", "locomo", data / "locomo", "-k", 1, "--json", env=mine, cwd=tmp_path)
    figures = {
        (f["measure"], f["category"], f["method"]): f["mean"] for f in json.loads(done.stdout)["figures"]
    }
    assert figures["recall@1", "temporal", "keepworth"] == 1
    assert figures["recall@1", "multi-hop", "keepworth"] == 0.5
    assert not (tmp_path / "mine").exists()


def test_every_method_runs_and_none_sees_the_future_or_the_persona(data):
    with scripted_model(attentive) as model:
        report = run("personamem", data, model.settings)
    assert means(report, "accuracy") == {
        name: float(name not in ("no-memory", "longest-option")) for name in METHODS
    }
    early = [request.text for request in model.requests if "music for now" in request.text]
    assert len(early) == 7 and not any("yacht" in text for text in early)
    assert not any("secret agent" in request.text for request in model.requests)
    assert {cost.method for cost in report.costs if cost.writing_tokens_per_1000} == {
        "keepworth",
        "profile",
        "rewrite",
    }


def test_a_stopped_run_resumes_without_asking_twice(data):
    def failing(request):
        return Fault(401) if len(model.requests) > 2 else "ferret"

    with scripted_model(failing) as model:
        settings = model.settings | {"llm_concurrency": 1}
        with pytest.raises(UnavailableError):
            run("locomo", data, settings, methods=["rag"])
        (file,) = (data.parent / "out").iterdir()
        file.write_text(file.read_text() + '\n{"history": "cut sho')
    with scripted_model(lambda _: "ferret") as model:
        settings = model.settings
        reports = [run("locomo", data, settings, methods=["rag"]) for _ in range(2)]
        assert len(model.requests) == 2 and reports[0] == reports[1]
        assert means(reports[0], "f1") == {"rag": 0.25}
        for other in ({"llm_model": "other"}, {"llm_rule_checks": False}):
            assert run("locomo", data, settings | other, methods=["rag"]).file != reports[0].file


def test_a_model_s_thoughts_are_neither_its_answer_nor_a_profile(data):
    with scripted_model(lambda _: "<think>Perhaps a weasel.</think>ferret") as model:
        report = run("locomo", data, model.settings, methods=["rewrite"])
    assert means(report, "f1") == {"rewrite": 0.25}
    assert not any("weasel" in request.text for request in model.requests)


def test_a_refused_prompt_scores_nothing_and_is_counted(data):
    with scripted_model(lambda _: Fault(400, "context length exceeded")) as model:
        report = run("personamem", data, model.settings, methods=["long-context"])
    assert means(report, "accuracy") == {"long-context": 0} and report.costs[0].refused == 2


def test_a_sample_of_one_category_finds_the_preference(data):
    report = run("prefeval", data, category="explicit", histories=2)
    assert {(f.category, f.questions) for f in report.figures} == {("all", 2), ("explicit", 2)}
    assert means(report, "memory@3") == {"keepworth": 1} and means(report, "kept") == {"profile": 1}


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"methods": ["rewrite"]}, "needs a model"),
        ({"methods": ["x"]}, "no method"),
        ({"category": "x"}, "No question"),
    ],
)
def test_a_wrong_plan_is_refused(data, plan, message):
    with pytest.raises(InvalidError, match=message):
        run("locomo", data, **plan)


def test_one_command_fills_the_papers_table(data, tmp_path):
    with scripted_model(attentive) as model:
        done = run_cli("eval", "paper", data, "--llm-url", model.url, cwd=tmp_path)
    assert re.search(r"^keepworth +100\.0 +-( +[\d.]+){3} +-$", done.stdout, re.M), done.stdout + done.stderr
