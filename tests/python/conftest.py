import subprocess
import sys
import textwrap

import pytest

from doppio import workspace


@pytest.fixture(autouse=True)
def fresh_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace.SwitchWorkspace("default")
    workspace.ResetWorkspace(".")


@pytest.fixture
def in_new_process():
    """Runs a script, and returns what it prints."""

    def run(script):
        command = [sys.executable, "-c", textwrap.dedent(script)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
