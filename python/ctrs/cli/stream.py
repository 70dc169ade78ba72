"""`ctrs stream`: print a response to each line of standard input immediately."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import FrameType
from typing import Self

from ctrs.cli.state import persist_state
from ctrs.cli.stream_input import LineParser
from ctrs.cli.stream_output import Responder
from ctrs.streams import Detector, Forecaster
from ctrs.streams.feeds import StreamState

MAX_LINE_BYTES = 65_536

_STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


def run_stream(
    *,
    state: str | None,
    save_every: float,
    level: float | None,
    alerts: bool,
    threshold: float | None,
    seasons: Sequence[int],
    fields: str | None,
    is_json: bool,
    decimal: str | None,
    missing: Sequence[str],
) -> None:
    parser, lock = LineParser(fields, decimal, missing), threading.Lock()
    template = (Detector if alerts else Forecaster)(list(seasons) or None)
    state_context = (
        nullcontext(StreamState(template))
        if state is None
        else persist_state(state, template, lock, save_every)
    )
    with _SignalHandler() as signal_handler, state_context as models:
        with lock:
            for model in (models.template, *models.values()):
                if isinstance(model, Detector) and threshold is not None:
                    model.threshold = threshold
        responder, line_number = Responder(models, level, is_json), 0
        for lines in _read_line_batches(signal_handler):
            try:
                with lock:
                    for line in lines:
                        line_number += 1
                        if (record := parser.parse_line(line)) is not None:
                            responder.process_record(record)
            except ValueError as error:
                raise ValueError(f"line {line_number}: {error}") from None
            finally:
                _write_responses(responder.take_output(), signal_handler)
        if is_json and state is None:  # With a state, a later run reports the end of the events.
            responder.write_open_events()
            _write_responses(responder.take_output(), signal_handler)


class _SignalHandler:
    """Defers exit on a signal until blocking I/O, so that no update or save is interrupted."""

    def __init__(self) -> None:
        self._signal = 0
        self._is_exit_allowed = False

    def __enter__(self) -> Self:
        # Keep ignoring signals that the parent process ignores, as nohup does.
        handled = [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
        self._previous_handlers = {
            number: signal.signal(number, self._handle_signal) for number in handled
        }
        return self

    def __exit__(self, *_error: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _handle_signal(self, number: int, _frame: FrameType | None) -> None:
        self._signal = number
        self.exit_if_signalled()

    def exit_if_signalled(self) -> None:
        if self._signal and self._is_exit_allowed:
            self._is_exit_allowed = False
            raise SystemExit(128 + self._signal)

    @contextmanager
    def allow_exit(self) -> Iterator[None]:
        self._is_exit_allowed = True
        try:
            yield
        finally:
            self._is_exit_allowed = False


def _read_line_batches(signal_handler: _SignalHandler) -> Iterator[list[bytes]]:
    """Yield the complete lines of each read from standard input, without waiting for more."""
    partial_line = b""
    while True:
        with signal_handler.allow_exit():
            signal_handler.exit_if_signalled()
            block = os.read(sys.stdin.fileno(), 4096)
        if not block:
            break
        *lines, partial_line = (partial_line + block).split(b"\n")
        yield lines
        if len(partial_line) > MAX_LINE_BYTES:
            raise ValueError(f"a line is longer than the limit of {MAX_LINE_BYTES:,} bytes")
    if partial_line:
        yield [partial_line]


def _write_responses(responses: bytes, signal_handler: _SignalHandler) -> None:
    """Write unbuffered, so that exit never blocks on flushing to a full pipe."""
    with signal_handler.allow_exit():
        while responses:
            responses = responses[os.write(sys.stdout.fileno(), responses) :]
