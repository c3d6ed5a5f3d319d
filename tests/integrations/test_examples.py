import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import keepworth
from tests.support.kafka import as_environment, eventually, kafka  # noqa: F401
from tests.support.models import scripted_model
from tests.support.processes import need_program, serving

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def model():
    with scripted_model(lambda request: "Noted.") as server:
        yield server


@pytest.fixture
def example(tmp_path, model):
    def run(name, *args, typed="", env=None):
        ours = {"KEEPWORTH_DATA": str(tmp_path), "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "unused"}
        command, environment = [sys.executable, EXAMPLES / name, *args], os.environ | ours | (env or {})
        done = subprocess.run(command, input=typed, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_loop_knows_in_its_second_run_what_was_said_in_the_first(example, model, tmp_path):
    example("agent_loop.py", typed="/good\nI live in Ghent.\n")
    assert "Noted." in example("agent_loop.py", typed="Where do I live?\n/good\n")
    assert "Ghent" in model.requests[-1]["messages"][0]["content"]
    with keepworth.connect(tmp_path) as kw:
        assert (kw.status().turns, kw.status().outcomes) == (4, 1)


def test_the_graph_recalls_and_credits_what_it_recalled(example, model, tmp_path):
    example("langgraph_agent.py")
    assert "peanuts" in model.requests[-1]["messages"][0]["content"]
    with keepworth.connect(tmp_path) as kw:
        (memory,) = kw.bank("alice").memories()
        assert (memory.retrievals, memory.worth > 0.5) == (1, True)


def test_the_graph_finds_in_its_store_what_each_user_told_it(example):
    assert example("langgraph_store.py").splitlines()[5::2] == ["I am allergic to peanuts.", "I do not know."]


def test_the_typescript_agent_fits_the_openapi_document_and_runs(tmp_path):
    npm, folder = need_program("npm"), tmp_path / "example"
    shutil.copytree(EXAMPLES / "typescript", folder, ignore=shutil.ignore_patterns("node_modules"))
    install = [npm, "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"]
    subprocess.run(install, cwd=folder, check=True, capture_output=True)
    with serving(tmp_path / "memory") as server, keepworth.connect(server.url) as kw:
        environment = os.environ | {"KEEPWORTH_URL": server.url}
        done = subprocess.run([npm, "start"], cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert re.search(r'"I am allergic to peanuts\."(.|\n)*> Which snack', done.stdout)
        (memory,) = kw.bank("alice").memories()
        assert (kw.status().turns, memory.retrievals, memory.worth) == (4, 1, 1)


def test_governing_another_store_finds_its_best_and_worst_article(example):
    _, best, *_, worst = (line.split() for line in example("govern_another_store.py").splitlines())
    assert (best[0], worst[0], worst[-1]) == ("kb-refunds", "kb-old-prices", "review")


def test_the_producer_reaches_a_node_through_kafka(example, kafka, tmp_path):  # noqa: F811
    example("kafka_producer.py", kafka["kafka"], env=as_environment(kafka))
    with keepworth.connect(tmp_path, **kafka) as kw:
        eventually(lambda: kw.flush().outcomes, "the outcome")
        memories = {memory.text or memory.id: memory for memory in kw.bank("alice").memories()}
    assert memories["kb-change-of-address"].retrievals == 1
    assert any(re.fullmatch(r"I moved to Ghent last month \(\d{4}-\d\d\)\.", text) for text in memories)
