"""The commands that change and list memories. They run in this process, against a real server."""

import json
from uuid import uuid4

import pytest
from click.testing import CliRunner

import keepworth
from keepworth.cli import cli


@pytest.fixture
def kw(server):
    with keepworth.connect(server.url, tenant=uuid4().hex) as connection:
        yield connection


@pytest.fixture
def run(kw, server):
    def command(*args, **options):
        return CliRunner().invoke(
            cli, [*args, "--url", server.url, "--tenant", kw.settings.tenant], **options
        )

    return command


def data(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_a_memory_is_remembered_updated_filtered_and_restored(run):
    labels = ["--metadata", "app=mail=2", "--metadata", '{"size": 7}', "--metadata", 'zip="9000"']
    name = run("remember", "a", "Likes tea.", *labels).stdout.strip()
    run("remember", "a", "Likes figs.", "--metadata", "size=1")
    run("remember", "a", "Likes coffee.", "--id", name, "--expires", "2999-01-01")
    (memory,) = data(run("memories", "a", "--where", 'size={"gt": 5}', "--json"))
    assert (memory["id"], memory["metadata"]) == (name, {"app": "mail=2", "size": 7, "zip": "9000"})
    hits = data(run("recall", "a", "Likes what?", "--where", "size=1", "--min-relevance", "0", "--json"))[
        "hits"
    ]
    assert [hit["text"] for hit in hits] == ["Likes figs."]
    why = run("why", "a", name).stdout
    assert all(
        part in why for part in ("expires 2999-01-01", '"size":7', f"earlier version {name}~1: Likes tea.")
    )
    assert "--offset 1" in run("memories", "a", "--limit", "1").stderr
    run("forget", "a", name)
    assert name in run("memories", "a", "--status", "forgotten").stdout
    run("govern", "a", "restore", name)
    assert "coffee" in run("profile", "a").stdout


@pytest.mark.parametrize("flags", [["size"], ["size={bad"], ["size=1", "--where", "size=2"], ["7"]])
def test_a_filter_that_cannot_be_read_is_refused(run, flags):
    result = run("memories", "a", "--where", *flags)
    assert result.exit_code == 2 and "--where" in result.stderr


def test_delete_asks_first_and_takes_exactly_one_thing(run, kw):
    bank = kw.bank("a")
    bank.add("I keep two beehives.", conversation="c")
    bank.add("I live in Ghent.", time="2020-01-01T00:00:00Z")
    bank.remember("Likes figs.", id="m")
    kw.flush()
    for flags in ([], ["--memory", "m", "--conversation", "c"], ["--memory", "x", "--memory", "m"]):
        assert run("delete", "a", *flags, "--yes").exit_code == 2
    assert run("delete", "a", "--memory", "m", "--check", "--yes").exit_code == 2
    for answer in ("", "\n", "n\n"):
        refused = run("delete", "a", "--conversation", "c", input=answer)
        assert refused.exit_code == 1 and "the conversation 'c'" in refused.stderr
    assert len(bank.memories()) == 3
    assert run("delete", "a", "--check", standalone_mode=False).return_value == 1

    assert "complete. Turns: 1. Memories: 1." in run("delete", "a", "--conversation", "c", input="y\n").stdout
    assert data(run("delete", "a", "--before", "2021-01-01", "--yes", "--json"))["turns"] == 1
    receipt = data(run("delete", "a", "--memory", "m", "--yes", "--json"))
    assert data(run("delete", "a", "--check", "--json")) == receipt and receipt["complete"]
    assert bank.memories(history=True) == []


def test_a_change_names_what_else_it_hid_and_a_stale_one_is_refused(run):
    for name in "xy":
        run("remember", "a", "Likes tea.", "--id", name)
    seen = data(run("why", "a", "x", "--json"))["memory"]["version"]
    assert run("forget", "a", "x", "--if-version", str(seen)).stdout.endswith("forgotten: y.\n")
    for stale in (["correct", "a", "x", "Likes figs."], ["govern", "a", "restore", "x"]):
        assert "has changed" in str(run(*stale, "--if-version", str(seen)).exception)
    assert data(run("govern", "a", "restore", "x", "--json"))["also"] == ["y"]


def test_retrying_all_dead_letters_goes_on_past_one_that_stays(kw, run):
    kw.send({"type": "forget", "bank": "a", "memory": name} for name in ("never", "late"))
    kw.bank("a").remember("Likes tea.", id="late")
    result = run("dead-letters", "--retry", "all")
    assert result.exit_code == 1 and "'never'" in result.stderr
    assert len(kw.dead_letters()) == 1 and kw.bank("a").memories() == []


@pytest.mark.parametrize("name", ["llm_options", "critic_options", "kafka_log_fields"])
def test_a_flag_gives_a_setting_as_json(run, name):
    flag = f"--{name.replace('_', '-')}"
    assert data(run("settings", "--json", flag, '{"user": "a"}'))[name] == {"user": "a"}
    assert f"The setting {name} " in str(run("settings", flag, "{user: a}").exception)
