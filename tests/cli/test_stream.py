"""Tests of `ctrs stream` as a subprocess with piped input."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

import ctrs

COMMAND = [sys.executable, "-m", "ctrs.cli", "stream"]
VALUES = np.random.default_rng(0).normal(size=3000).cumsum()
TIMEOUT_SECONDS = 60

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture
def state(tmp_path):
    return tmp_path / "model.ctrs"


def run_stream(text, *options):
    return subprocess.run(
        [*COMMAND, *options],
        input=text,
        capture_output=True,
        encoding="utf-8",
        timeout=TIMEOUT_SECONDS,
    )


def format_lines(values):
    return "".join(f"{value}\n" for value in values)


def compute_predictions(values):
    return ctrs.Forecaster().run([*values, 0])[1:].tolist()


@contextmanager
def start_stream(*options, stdin=subprocess.PIPE):
    with subprocess.Popen(
        [*COMMAND, *options],
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        bufsize=1,
        # A background test process inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def assert_line_by_line_predictions(process, values):
    """Send `values` one at a time, asserting each prediction before sending the next."""
    for value, expected in zip(values, compute_predictions(values), strict=True):
        process.stdin.write(f"{value}\n")
        assert float(process.stdout.readline()) == expected


def wait_until_saved(state, steps):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (state.exists() and ctrs.load(state).steps >= steps):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_resumed_stream_matches_uninterrupted_model(state):
    first = run_stream(format_lines(VALUES[:2000]), "--state", state)
    second = run_stream(format_lines(VALUES[2000:]).rstrip(), "--state", state)
    assert (first.stderr, second.stderr, second.returncode) == ("", "", 0)
    assert list(map(float, (first.stdout + second.stdout).split())) == compute_predictions(VALUES)
    assert ctrs.load(state).steps == 3000


def test_number_formats_missing_values_and_intervals():
    result = run_stream(
        "\ufeff1,5\r\n\nNA\n-999\n 2 \n", "--decimal=comma", "--missing=-999", "--level=.8"
    )
    model = ctrs.Forecaster()
    for value, line in zip([1.5, *[np.nan] * 3, 2], result.stdout.splitlines(), strict=True):
        model.update(value)
        assert list(map(float, line.split(","))) == list(np.ravel(model.forecast(1, level=0.8)))


@pytest.mark.parametrize(
    ("bad", "cause"), [("abc", "line 3: 'abc'"), ("inf", "line 3"), ("1,234", "--decimal")]
)
def test_invalid_line_exits_after_processing_and_saving_earlier_lines(state, bad, cause):
    result = run_stream(f"1\n2\n{bad}\n4\n", "--state", state)
    [message] = result.stderr.splitlines()
    assert cause in message
    assert (result.returncode, len(result.stdout.split()), ctrs.load(state).steps) == (1, 2, 2)


def test_overlong_line_is_rejected():
    assert "limit" in run_stream("0" * 100_000).stderr


def test_any_stream_model_can_be_resumed(state):
    ctrs.save(ctrs.RLS(order=2), state)
    result = run_stream(format_lines(VALUES[:20]), "--state", state)
    assert list(map(float, result.stdout.split()))[:-1] == list(
        ctrs.RLS(order=2).run(VALUES[:20])[1:]
    )


def test_incompatible_state_file_is_rejected_and_unmodified(shell, state):
    state.write_text("my notes")
    assert "not a file written by ctrs" in shell.assert_fails(f"stream --state {state.name}")
    assert state.read_text() == "my notes"
    ctrs.save(model := ctrs.Forecaster(), state)
    assert "--season" in shell.assert_fails(f"stream --state {state.name} --season 7")
    model.update(1, [2])
    ctrs.save(model, state)
    assert "covariates" in shell.assert_fails(f"stream --state {state.name}")


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_output_is_unbuffered_and_signal_saves_state(state, name):
    with start_stream("--state", state, "--save-every", "1000") as process:
        assert_line_by_line_predictions(process, VALUES[:5])
        process.send_signal(signal.Signals[name])
        assert process.wait() == 128 + signal.Signals[name]
        assert process.stderr.read() == ""
    assert ctrs.load(state).predict() == compute_predictions(VALUES[:5])[-1]


@posix
def test_state_is_saved_periodically_while_input_is_idle(state):
    with start_stream("--state", state, "--save-every", "0.05") as process:
        assert_line_by_line_predictions(process, VALUES[:5])
        wait_until_saved(state, 5)
    assert ctrs.load(state).steps == 5


@posix
def test_concurrent_use_of_state_file_is_rejected(shell, state):
    with start_stream("--state", state, "--save-every", "1000") as process:
        assert_line_by_line_predictions(process, VALUES[:2])
        assert "another ctrs stream" in shell.assert_fails(f"stream --state {state.name}")
    assert (
        run_stream("1\n", "--state", state).returncode == 0
    )  # A killed process leaves no stale lock.


@posix
@pytest.mark.parametrize("ending", ["signal", "closed pipe"])
def test_saves_and_exits_when_output_pipe_is_blocked(state, tmp_path, ending):
    (tmp_path / "many").write_text(format_lines(np.tile(VALUES, 30)))
    with (
        open(tmp_path / "many") as input_file,
        start_stream("--state", state, "--save-every", "0.05", stdin=input_file) as process,
    ):
        wait_until_saved(state, 100)
        time.sleep(0.5)  # Let the pipe buffer fill.
        process.terminate() if ending == "signal" else process.stdout.close()
        assert process.wait() in (1, 143)
        assert process.stderr.read() == ""
    assert 100 <= ctrs.load(state).steps < 90_000
