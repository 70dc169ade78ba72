"""Schema of format version 3, and the migration from version 2."""

from typing import Any

from ctrs.surrogates.gp.serialization import v2


class FittedState(v2.FittedState):
    calibrated: bool


def upgrade_state(state: dict[str, Any]) -> dict[str, Any]:
    if state["runs"] is None:
        return state
    return state | {"learnt": state["learnt"] | {"calibrated": False}}
