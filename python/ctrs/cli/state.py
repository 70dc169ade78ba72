"""Persistence of the `ctrs stream` models in their state file."""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ctrs._core import storage
from ctrs._core.files import write_atomically
from ctrs._core.locks import FileLock
from ctrs.io.messages import print_message
from ctrs.streams import Detector, StreamModel
from ctrs.streams.feeds import Feed, StreamState


@contextmanager
def persist_state(
    path: str, template: StreamModel, lock: threading.Lock, interval: float
) -> Iterator[StreamState]:
    """Yield the state in `path`, or else an empty one. Save it every `interval` s and on exit.

    The caller must hold `lock` while it mutates the state.
    """
    with _lock_state_file(path):
        if not os.path.exists(path) or not os.path.getsize(path):  # mktemp creates an empty file.
            storage.save(template, path)
        state = _load_state(path, template)
        saved_steps, stop_event = -1, threading.Event()

        def save_if_changed() -> None:
            nonlocal saved_steps
            with lock:
                steps = sum(model.steps for model in state.values())
                if steps == saved_steps:
                    return
                content = storage.to_bytes(_select_saved_object(state))
            write_atomically(path, content)
            saved_steps = steps

        def save_at_intervals() -> None:
            while not stop_event.wait(interval):
                try:
                    save_if_changed()
                except OSError as error:  # Keep serving predictions; the error may be transient.
                    print_message("warning", f"{path}: {error.strerror}")

        save_if_changed()  # Fail early if `path` is not writable.
        saver = threading.Thread(target=save_at_intervals)
        saver.start()
        try:
            yield state
        finally:
            stop_event.set()
            saver.join()
            save_if_changed()


@contextmanager
def _lock_state_file(path: str) -> Iterator[None]:
    """Lock `path`, because a second process would overwrite this process's saves."""
    try:
        lock = FileLock(path)
    except BlockingIOError:
        raise OSError(errno.EAGAIN, "another ctrs stream is using it", path) from None
    try:
        yield
    finally:
        lock.release()


def _select_saved_object(state: StreamState) -> StreamState | StreamModel:
    """Return a bare model if `state` holds nothing else, so that Python programs can use it."""
    if not state:
        return state.template
    feed = state.feeds.get(None)
    return feed.model if feed and feed.last_time is None and feed.event is None else state


def _load_state(path: str, initial_model: StreamModel) -> StreamState:
    state = storage.load(path)
    if isinstance(saved_model := state, StreamModel):
        state = StreamState(saved_model)
        if saved_model.steps:  # An unused model is the template for every id.
            state.feeds[None] = Feed(saved_model)
    if not isinstance(state, StreamState):
        raise ValueError(f"{path} contains a {type(state).__name__}; expected a stream model")
    model = state.template
    if model.n_inputs:
        raise ValueError(f"the model in {path} requires covariates, which ctrs stream cannot read")
    if isinstance(model, Detector) != isinstance(initial_model, Detector):
        preposition = "with" if isinstance(model, Detector) else "without"
        raise ValueError(f"the model in {path} was started {preposition} --alerts")
    if not _get_seasons(initial_model) <= _get_seasons(model):
        raise ValueError(f"the model in {path} was started without this --season")
    return state


def _get_seasons(model: StreamModel) -> set[float]:
    return set(getattr(getattr(model, "forecaster", model), "season", None) or ())
