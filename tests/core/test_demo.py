import re

import pytest

import keepworth
from keepworth.demo import clear_folder
from keepworth.schemas.errors import InvalidError
from tests.support.processes import run_cli


def test_the_demo_tells_its_story_and_spares_the_users_store(tmp_path):
    result = run_cli("demo", cwd=tmp_path, env={"KEEPWORTH_DATA": "real", "KEEPWORTH_KAFKA": "not-a-broker"})
    assert result.returncode == 0, result.stderr
    assert re.search(r"current .*Pro plan.*\n.*outdated .*Basic plan", result.stdout)
    assert "simulated" in result.stdout
    assert re.search(r'lesson: "After a clock change(.|\n)*came from ticket-a of customer-17', result.stdout)
    assert "agrees" in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["keepworth-demo"]
    with keepworth.connect(tmp_path / "keepworth-demo") as kw:
        playbook = kw.bank("playbook")
        assert playbook.why("refund-form").memory.lift < 0
        assert playbook.recall("How do I refund a card payment?").hits[0].id == "refund-button"


@pytest.mark.parametrize("file", ["notes", "demo"])
def test_the_demo_refuses_a_folder_with_other_files(tmp_path, file):
    (tmp_path / "src").mkdir()
    (tmp_path / file).touch()
    with pytest.raises(InvalidError, match="not a demo's"):
        clear_folder(tmp_path)
    assert (tmp_path / "src").exists()


def test_a_second_demo_removes_only_the_first_one_s_store(tmp_path):
    clear_folder(tmp_path)
    for name in ("journal", "training", "src"):
        (tmp_path / name).mkdir()
    clear_folder(tmp_path)
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["src"]
