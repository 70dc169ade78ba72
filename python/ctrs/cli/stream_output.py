"""The responses of `ctrs stream`: update the model of each record, and format the result."""

import csv
import io
import json
import math
from typing import Any

import numpy as np

from ctrs.cli.stream_input import Record
from ctrs.io.messages import print_message
from ctrs.io.writer import escape_formula
from ctrs.streams import Detector
from ctrs.streams.feeds import Event, Feed, StreamState


class Responder:
    """Updates `state` with each record, and buffers the response lines."""

    def __init__(self, state: StreamState, level: float | None, is_json: bool) -> None:
        self._state, self._level, self._is_json = state, level, is_json
        self._buffer = io.StringIO()
        self._csv_writer = csv.writer(self._buffer, lineterminator="\n")
        # The last time of each resumed series, until a line with a later time arrives.
        self._resume_times = {
            id: feed.last_time for id, feed in state.feeds.items() if feed.last_time is not None
        }
        self._has_skipped_lines = False
        self._has_only_empty_lines = not state

    def take_output(self) -> bytes:
        output = self._buffer.getvalue().encode()
        self._buffer.seek(0)
        self._buffer.truncate()
        return output

    def process_record(self, record: Record) -> None:
        if self._has_only_empty_lines and (record.id is not None or not math.isnan(record.value)):
            self._has_only_empty_lines = False
            if record.id is not None:  # Leading empty lines created a feed that rejects all ids.
                self._state.feeds.pop(None, None)
        feed = self._state.get_or_create_feed(record.id)
        model, missing_count = feed.model, 0
        if record.time is not None:
            if self._skip_replayed_line(record.id, record.time):
                return
            if feed.last_time is not None and record.time <= feed.last_time:
                raise ValueError(
                    f"the time {record.time_label!r} is not after the previous time of its series"
                )
            missing_count = feed.advance_clock(record.time)
        if isinstance(model, Detector):
            for _ in range(missing_count):
                self._detect_event(feed, model, record._replace(value=math.nan))
            self._detect_event(feed, model, record)
            return
        if missing_count:
            model.run(np.full(missing_count, np.nan))
        model.update(record.value)
        if self._level is None:
            fields = {"mean": model.predict()}
        else:
            forecast = model.forecast(1, None, self._level)
            fields = {name: float(part[0]) for name, part in forecast._asdict().items()}
        self._write_fields(record.id, record.time_label, fields)

    def write_open_events(self) -> None:
        for id, feed in self._state.feeds.items():
            if feed.event is not None:
                self._write_fields(id, None, {"event": "open", **feed.event._asdict()})

    def _skip_replayed_line(self, id: str | None, time: float) -> bool:
        """Return whether an earlier run processed `time`, as when `tail -f` restarts."""
        if time > self._resume_times.get(id, -math.inf):
            self._resume_times.pop(id, None)
            return False
        if not self._has_skipped_lines:
            self._has_skipped_lines = True
            print_message("note", "skipping the lines whose times the state already includes")
        return True

    def _detect_event(self, feed: Feed, detector: Detector, record: Record) -> None:
        detection = detector.update(record.value)
        if feed.event is not None and (detection.alert or not detector.has_open_event):
            if self._is_json:
                self._write_fields(record.id, None, {"event": "end", **feed.event._asdict()})
            feed.event = None
        if not detection.kind:
            return
        time = detector.steps if record.time_label is None else record.time_label
        event = Event(time, time, detection.kind, detection.score, record.value, detection.expected)
        if feed.event is not None:
            feed.event = feed.event.merge(event)
        if detection.alert:
            fields = {"step": detector.steps, **event._asdict()}
            del fields["end"]
            if self._is_json:
                feed.event = event
                fields = {"event": "start", **fields}
            else:
                del fields["start"]
            self._write_fields(record.id, record.time_label, fields)

    def _write_fields(
        self, id: str | None, time: str | float | None, fields: dict[str, Any]
    ) -> None:
        if time is not None:
            fields = {"time": time, **fields}
        if id is not None:
            fields = {"id": id, **fields}
        if self._is_json:
            # JSON has no NaN.
            entry = {name: cell if cell == cell else None for name, cell in fields.items()}
            self._buffer.write(json.dumps(entry) + "\n")
        else:
            self._csv_writer.writerow(map(escape_formula, fields.values()))
