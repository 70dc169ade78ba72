"""Format version 1 of the wavelet models, and its migration to version 2."""

from typing import Any, TypedDict

from ctrs._core.validation import Array
from ctrs.surrogates.serialization import State


class LevelV1(TypedDict):
    X: Array
    y: Array
    # Surface states as in version 2, except for the changes in `_upgrade_surface`.
    outputs: list[State]


class ModelV1(TypedDict):
    settings: State
    levels: list[LevelV1] | None
    names: list[str] | None  # Input names. The key is absent if `levels` is None.


_RENAMED_KEYS = {"doubt": "own_error", "borrows": "transfers", "sharpness": "gamma"}


def upgrade_state(model: ModelV1) -> State:
    levels = model["levels"]
    if levels is None:
        return {"settings": model["settings"], "runs": None}
    pairs = [{"X": level["X"], "y": level["y"]} for level in levels]
    surfaces = [[_upgrade_surface(surface) for surface in level["outputs"]] for level in levels]
    return {
        "settings": model["settings"],
        "runs": {"levels": pairs, "names": model["names"], "output_names": None, "categories": []},
        "learnt": {"surfaces": surfaces},
    }


def _upgrade_surface(old_state: State) -> State:
    new_state = _rename_keys(old_state)
    return new_state | {
        "piecewise": None,
        "min_variance": 0,
        "expansions": [expansion | {"mean": None} for expansion in new_state["expansions"]],
    }


def _rename_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {_RENAMED_KEYS.get(key, key): _rename_keys(entry) for key, entry in value.items()}
    return [_rename_keys(entry) for entry in value] if isinstance(value, list) else value
