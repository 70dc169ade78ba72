"""Schema of format version 1, which is frozen, and its migration to version 2."""

from typing import Any, TypedDict

import numpy as np

from ctrs._core.validation import Array
from ctrs.surrogates.gp.serialization import v2

_MAX_SAMPLES = 10_000  # Version 1 conditioned exactly on all samples.


class Structure(TypedDict):
    link: str
    kernel: str
    form: str
    borrowed: bool


class Member(TypedDict):
    structure: Structure
    theta: Array
    weight: float
    freedom: float
    guide_features: Array
    guide_weights: Array


class Stage(TypedDict):
    centre: float
    spread: float
    pivot: float
    members: list[Member]


class Level(TypedDict):
    X: Array
    y: Array
    noise: Array | None


class FittedState(TypedDict):
    levels: list[Level]
    names: list[str] | None
    output_names: list[str] | None
    centre: Array
    width: Array
    outputs: list[list[Stage]]


def upgrade_state(settings: dict[str, Any], old_state: FittedState | None) -> dict[str, Any]:
    if old_state is None:
        return {"settings": settings, "runs": None}
    training_data = {
        "levels": [{"X": level["X"], "y": level["y"]} for level in old_state["levels"]],
        "names": old_state["names"],
        "output_names": old_state["output_names"],
        "categories": [],
    }
    input_count = len(old_state["centre"])
    fitted_state = v2.FittedState(
        noises=[level["noise"] for level in old_state["levels"]],
        centre=old_state["centre"],
        width=old_state["width"],
        floor=np.zeros(input_count),
        exact_runs=_MAX_SAMPLES,
        basis=None,
        emulators=[
            [_upgrade_stage(stage, level, input_count) for level, stage in enumerate(stages)]
            for stages in old_state["outputs"]
        ],
    )
    return {"settings": settings, "runs": training_data, "learnt": fitted_state}


def _upgrade_stage(old_state: Stage, level: int, input_count: int) -> v2.Stage:
    return v2.Stage(
        centre=old_state["centre"],
        spread=old_state["spread"],
        side=0,
        pole=0.0,
        wild=np.zeros(0, np.intp),
        source=level - 1,
        offset=old_state["pivot"],
        roughness=0.0,
        exact=False,
        members=[_upgrade_member(member, input_count) for member in old_state["members"]],
    )


def _upgrade_member(old_state: Member, input_count: int) -> v2.Member:
    structure = old_state["structure"]
    return v2.Member(
        active=list(range(input_count)),
        link=structure["link"],
        kernel=structure["kernel"],
        form=structure["form"],
        transferred=structure["borrowed"],
        varying_noise=False,
        theta=old_state["theta"],
        weight=old_state["weight"],
        # Clamp the degrees of freedom, which rounding could raise above the parameter count.
        degrees_of_freedom=min(old_state["freedom"], len(old_state["theta"])),
        slope_features=old_state["guide_features"],
        slope_weights=old_state["guide_weights"],
    )
