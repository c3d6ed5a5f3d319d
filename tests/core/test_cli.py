import json

import pytest

import keepworth
from keepworth.schemas.errors import InvalidError
from tests.support.processes import run_cli


@pytest.mark.parametrize(
    ("args", "env", "said"),
    [
        (["recal"], {}, "Did you mean `recall`?"),
        (["recall", "a"], {}, "QUERY"),
        (["erase", "a"], {}, "--yes"),
        (["erase", "a", "--yes", "--data", "mistyped"], {}, "There is no store"),
        (["backup", "copy.gz", "--data", "mistyped"], {}, "There is no store"),
        (["export", "--data", "mistyped"], {}, "There is no store"),
        (["replay", "--verify", "--data", "mistyped"], {}, "There is no store"),
        (["dead-letters", "--retry", "a", "--dismiss", "b"], {}, "not both"),
        (["recall", "a", "tea", "--as-of", "03/05/2026"], {}, "as 2026-03-01"),
        (["status", "--decay", "2"], {}, "KEEPWORTH_DECAY"),
        (["status"], {"KEEPWORTH_DECAYY": "1"}, "did you mean KEEPWORTH_DECAY?"),
        (["status"], {"KEEPWORTH_LLM_OPTIONS": "{seed: 1}"}, "KEEPWORTH_LLM_OPTIONS is not valid JSON"),
        (["status", "--data", "file"], {}, "cannot be the data folder"),
        (["status", "--url", "localhost:8750"], {}, "http://"),
    ],
)
def test_a_mistake_gets_one_sentence(args, env, said, tmp_path):
    (tmp_path / "file").touch()
    result = run_cli(*args, env=env, cwd=tmp_path)
    assert result.returncode == 2
    assert said in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_flags_beat_variables_and_variables_beat_the_file(tmp_path):
    (tmp_path / "keepworth.toml").write_text("decay = 0.5\nport = 1\nidle_s = 1\n")
    env = {"KEEPWORTH_PORT": "2", "KEEPWORTH_IDLE_S": "2", "KEEPWORTH_API_KEY": "hush"}
    printed = run_cli("--idle-s", 3, "settings", "--json", env=env, cwd=tmp_path).stdout
    settings = json.loads(printed)
    assert (settings["decay"], settings["port"], settings["idle_s"]) == (0.5, 2, 3)
    assert "hush" not in printed


def test_a_file_of_settings_as_powershell_writes_it_gets_a_sentence(tmp_path, monkeypatch):
    (tmp_path / "keepworth.toml").write_text("port = 1", encoding="utf-16")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidError, match="not in UTF-8"):
        keepworth.connect(tmp_path / "data")


def test_the_main_commands(tmp_path):
    def run(*args, **options):
        return run_cli(*args, env={"KEEPWORTH_DATA": str(tmp_path / "data")}, **options)

    def data(*args):
        return json.loads(run(*args, "--json").stdout)

    turn = {"type": "turn", "id": "1", "bank": "a", "text": "I live in Ghent.\x1b[2J"}
    ingested = run("ingest", "-", input=f"{json.dumps(turn)}\n{json.dumps(turn | {'id': '2', 'text': 7})}\n")
    assert ingested.returncode == 1
    assert data("status") | {"turns": 1, "pending_turns": 0, "dead_letters": 1} == data("status")
    assert "$.text" in data("dead-letters")[0]["reason"]
    assert data("recall", "a", "home")["hits"][0]["sources"] == ["1"]

    (memory,) = data("memories", "a")
    explained = run("why", "a", memory["id"]).stdout
    assert "Ghent" in explained
    assert "\x1b" not in explained

    assert data("erase", "a", "--yes")["complete"]
    assert [json.loads(line)["type"] for line in run("export").stdout.splitlines()] == ["erased", "erase"]


def test_a_bare_until_takes_in_its_day_and_a_code_page_prints_any_text(tmp_path):
    with keepworth.connect(tmp_path) as kw:
        kw.bank("a").add("I keep bees 🐝.", time="2026-04-10T14:00:00Z")
        kw.bank("a").add("I sold the bees.", time="2026-04-11T00:00:00Z")
        kw.flush()
    day = ["--since", "2026-04-10", "--until", "2026-04-10"]
    done = run_cli("recall", "a", "bees", *day, "--data", tmp_path, env={"PYTHONIOENCODING": "cp1252"})
    assert r"I keep bees \U0001f41d." in done.stdout and "sold" not in done.stdout
