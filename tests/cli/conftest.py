import io
import shlex
from dataclasses import dataclass

import pandas as pd
import pytest
from click.testing import CliRunner

from ctrs.cli import main
from ctrs.io.records import EXACT_FLOATS


@dataclass
class CommandResult:
    out: str
    err: str

    @property
    def table(self):
        return pd.read_csv(io.StringIO(self.out), **EXACT_FLOATS)


class Shell:
    """Runs `ctrs ...` in this process."""

    def __call__(self, line, stdin=None):
        result = CliRunner().invoke(main, shlex.split(line), stdin, catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return CommandResult(result.stdout, result.stderr)

    def assert_fails(self, line):
        """Run a command that must fail with one error line and no output; return that line."""
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code != 0
        assert result.stdout == ""
        [message] = result.stderr.splitlines()
        assert message.startswith("ctrs: error: ")
        assert "unexpected" not in message
        return message


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell()
