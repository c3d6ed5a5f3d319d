"""Servers and task queues fork after a program has connected."""

import subprocess
import sys

import keepworth
from tests.support.processes import serving

ONE_CONNECTION = """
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
OWN_FOLDERS = """
import multiprocessing, sys, keepworth

def work(name):
    try:
        with keepworth.connect(f"{sys.argv[1]}/{name}") as kw:
            kw.bank("a").add("I ski.")
            print(kw.bank("a").erase().complete, flush=True)
    except keepworth.KeepworthError as error:
        print(error, flush=True)

def in_child(name):
    child = multiprocessing.get_context("fork").Process(target=work, args=(name,), daemon=True)
    child.start()
    child.join(60)

work("first")
in_child("after closing")
work("again")
with keepworth.connect(f"{sys.argv[1]}/open"):
    in_child("while open")
"""


def run(program, target):
    command = [sys.executable, "-c", program, str(target)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=200).stdout


def fork_on(target):
    said = run(ONE_CONNECTION, target)
    with keepworth.connect(target) as kw:
        return said, {bank.bank: bank.turns for bank in kw.banks()}


def test_a_child_cannot_write_to_its_parents_folder(tmp_path):
    said, turns = fork_on(tmp_path)
    assert "forked" in said
    assert turns == {"parent": 41}


def test_a_child_gets_its_own_connections_to_a_server(tmp_path):
    with serving(tmp_path) as server:
        assert fork_on(server.url) == ("", {"parent": 41, "child": 40})


def test_a_child_opens_a_folder_of_its_own_unless_its_parent_has_one_open(tmp_path):
    *erased, refused = run(OWN_FOLDERS, tmp_path).splitlines()
    assert erased == ["True"] * 3
    assert "spawn" in refused
