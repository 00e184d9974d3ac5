"""Runs each page's commands and Python, as they stand in the page, in one shell from top to bottom."""

import collections
import os
import re
import shutil

import pytest
from huggingface_hub.constants import HF_HOME

from agent_reach.control_plane.routing.encoder import load_encoder
from tests.harness.brokers import nats_server
from tests.harness.mesh import BIN
from tests.harness.programs import program
from tests.system.docs.notes import NOTES, is_run
from tests.system.docs.pages import PAGES, ROOT, blocks, steps
from tests.system.docs.terminal import Terminal


def commands_of(page):
    return list(filter(is_run, steps(page)))


@pytest.fixture(scope="module")
def environment():
    """All that a reader would download is fetched here, since the shell has no network."""
    load_encoder(None)
    fetched = [program("etcdctl", "etcd").parent, program("grpcurl").parent, nats_server().parent]
    path = os.pathsep.join(map(str, [BIN, *fetched, os.environ["PATH"], "/usr/sbin"]))
    return {"PATH": path, "HF_HOME": HF_HOME, "LANG": "C.UTF-8", "ROOT": str(ROOT)}


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)])
def test_a_reader_can_follow(page, environment, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / ".curlrc").write_text("fail-with-body\n")
    counts = collections.Counter()
    for language, text in blocks(page):
        counts[language] += 1
        (tmp_path / f"{counts[language]}.{language}").write_text(text, "utf-8")

    with Terminal(tmp_path, environment | {"HOME": str(tmp_path)}) as terminal:
        met = []
        for command in commands_of(page):
            notes = [note for note in NOTES.get(page, ()) if note.at in command]
            new = [note for note in notes if note not in met]
            met += new
            for line in (line for note in new for line in note.before):
                terminal.run(line)
            for placeholder, value in (pair for note in notes for pair in note.fill.items()):
                command = command.replace(placeholder, terminal.run(f'echo -n "{value}"'))
            printed = terminal.run(command, max((note.exits for note in notes), default=0))
            (tmp_path / "printed").write_text(printed, "utf-8")
            assert all(re.search(note.says, printed, re.DOTALL) for note in notes), f"{command}\n{printed}"
            for line in (line for note in new for line in note.after):
                terminal.run(line)


@pytest.mark.parametrize("page", NOTES)
def test_every_note_is_about_a_command_that_runs(page):
    commands = commands_of(page)
    for note in NOTES[page]:
        matched = "\n".join(command for command in commands if note.at in command)
        assert matched, note
        assert all(placeholder in matched for placeholder in note.fill), note
