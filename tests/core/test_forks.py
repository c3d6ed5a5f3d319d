"""Servers and task queues fork after a program has connected."""

import subprocess
import sys

import keepworth
from tests.support.processes import serving

PROGRAM = """
import os, sys, keepworth

with keepworth.connect(sys.argv[1]) as kw:
    kw.bank("parent").add("I ski.")
    kw.flush()
    child = os.fork()
    name = "parent" if child else "child"
    try:
        for _ in range(40):
            kw.bank(name).add(f"I am the {name}.")
            assert all(name in bank.bank for bank in kw.banks(name))
    except keepworth.KeepworthError as error:
        print(error, flush=True)
    if not child:
        kw.close()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    kw.flush()
"""


def fork_on(target):
    command = [sys.executable, "-c", PROGRAM, str(target)]
    said = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout
    with keepworth.connect(target) as kw:
        return said, {bank.bank: bank.turns for bank in kw.banks()}


def test_a_child_cannot_write_to_its_parents_folder(tmp_path):
    said, turns = fork_on(tmp_path)
    assert "forked" in said
    assert turns == {"parent": 41}


def test_a_child_gets_its_own_connections_to_a_server(tmp_path):
    with serving(tmp_path) as server:
        assert fork_on(server.url) == ("", {"parent": 41, "child": 40})
