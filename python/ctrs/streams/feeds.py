"""The state of `ctrs stream`: for each id, a model, its clock and its open event."""

import copy
import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from ctrs._native import StreamModel

MAX_FEEDS = 100_000
MAX_GAP_STEPS = 1_000_000  # A longer gap is shortened to this, which bounds the time per line.

_INTERVAL_COUNT = 15  # Number of recent intervals from which the step is estimated.
_STEP_TOLERANCE = 0.25  # Relative deviation from the step up to which an interval is regular.


class Event(NamedTuple):
    """The summary of an event so far. `start` and `end` are times, or else step numbers."""

    start: str | float
    end: str | float
    kind: str
    score: float  # The maximum over the event.
    value: float  # The observation with the largest absolute residual.
    expected: float

    def merge(self, later: Event) -> Event:
        is_larger = abs(later.value - later.expected) > abs(self.value - self.expected)
        peak = later if is_larger or math.isnan(self.value) else self
        score = max(self.score, later.score)
        return Event(self.start, later.end, later.kind, score, peak.value, peak.expected)


@dataclass(slots=True)
class Feed:
    """The state of one series. Times are numbers, in seconds if the input has dates."""

    model: StreamModel
    last_time: float | None = None
    intervals: list[float] = field(default_factory=list)
    event: Event | None = None

    def advance_clock(self, time: float) -> int:
        """Record the next `time`, and return the number of steps without a value before it.

        The step is the median interval. If the intervals are irregular, each line is one step.
        """
        previous_time, self.last_time = self.last_time, time
        if previous_time is None:
            return 0
        interval, missing_count = time - previous_time, 0
        step = statistics.median_low(self.intervals) if self.intervals else interval
        if interval > 1.5 * step:
            regular_count = sum(
                abs(past - step) <= _STEP_TOLERANCE * step for past in self.intervals
            )
            if regular_count >= max(2, 2 * len(self.intervals) / 3):
                missing_count = round(min(interval / step - 1, MAX_GAP_STEPS))
        self.intervals = [*self.intervals[1 - _INTERVAL_COUNT :], interval]
        return missing_count


class StreamState(Mapping[str | None, StreamModel]):
    """A read-only mapping from ids to models. The id is None if the input has no ids."""

    def __init__(self, template: StreamModel) -> None:
        self.template = template
        self.feeds: dict[str | None, Feed] = {}

    def __getitem__(self, id: str | None) -> StreamModel:
        return self.feeds[id].model

    def __iter__(self) -> Iterator[str | None]:
        return iter(self.feeds)

    def __len__(self) -> int:
        return len(self.feeds)

    def get_or_create_feed(self, id: str | None) -> Feed:
        if (feed := self.feeds.get(id)) is None:
            if len(self.feeds) >= MAX_FEEDS:
                raise ValueError(f"the number of ids exceeds the limit of {MAX_FEEDS:,}")
            if self.feeds and (id is None or None in self.feeds):
                problem = "has no id" if id is None else "has an id"
                raise ValueError(f"the line {problem}, unlike the earlier lines and the state")
            feed = self.feeds[id] = Feed(copy.copy(self.template))
        return feed

    def _to_state(self) -> dict[str, Any]:
        feeds = [
            {
                "id": id,
                "model": feed.model,
                "last_time": feed.last_time,
                "intervals": feed.intervals,
                "event": feed.event,
            }
            for id, feed in self.feeds.items()
        ]
        return {"template": self.template, "feeds": feeds}

    @classmethod
    def _upgrade(cls, state: dict[str, Any], _version: int) -> dict[str, Any]:
        return state

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        restored = cls(state["template"])
        for entry in state["feeds"]:
            last_time, event = entry["last_time"], entry["event"]
            restored.feeds[entry["id"]] = Feed(
                entry["model"],
                None if last_time is None else float(last_time),
                list(map(float, entry["intervals"])),
                event and Event(event[0], event[1], str(event[2]), *map(float, event[3:])),
            )
        if not isinstance(restored.template, StreamModel) or not all(
            type(feed.model) is type(restored.template) and all(gap > 0 for gap in feed.intervals)
            for feed in restored.feeds.values()
        ):
            raise ValueError("saved stream state is corrupt: invalid model or intervals")
        return restored
