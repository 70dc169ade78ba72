"""Round-trip the journals and saved files of random design studies with random corrections."""

import math
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from pandas.testing import assert_frame_equal

import ctrs

VARIABLES = [
    (0, 1),
    (-1e90, 1e90),
    ctrs.Log(1e-9, 1e9),
    range(3),
    range(1, 10**9),
    [2, 3.5],
    ["a", None],
]


def sample_result(rng: np.random.Generator, scale: float) -> dict[str, float] | float:
    kinds = [scale * rng.random(3), scale * rng.normal(size=3), [scale] * 3, [1e100, math.nan, 0]]
    values = kinds[rng.choice(4, p=[0.6, 0.2, 0.1, 0.1])]
    return math.nan if rng.random() < 0.1 else dict(zip("abc", values, strict=True))


def check_round_trip(seed: int, directory: Path) -> None:
    rng = np.random.default_rng(seed)
    variable_indices = rng.integers(len(VARIABLES), size=rng.integers(1, 4))
    scale, path = 10.0 ** rng.choice([-90, 0, 0, 90]), directory / f"{seed}.db"
    open_study = partial(
        ctrs.Study,
        ctrs.Space(
            {
                f"v{index}": VARIABLES[variable_index]
                for index, variable_index in enumerate(variable_indices)
            }
        ),
        [1, 4][rng.integers(2) :],
        math.inf,
        goal={
            name: str(rng.choice(["minimize", "maximize"])) for name in "abc"[: rng.integers(1, 4)]
        },
        constraints={"c": (scale / 4, scale)} if rng.random() < 0.7 else None,
    )
    with open_study(path=path) as study:
        for action in rng.choice(["tell", "skip", "retract", "add"], 20, p=[0.7, 0.1, 0.1, 0.1]):
            if (trial := study.ask()) and action != "skip":
                study.tell(trial, sample_result(rng, scale), cost=rng.choice([0, 1, 3.3]))
                if action == "retract":
                    study.retract(int(rng.integers(trial.id + 1)))
                elif action == "add":
                    study.add(trial.params, sample_result(rng, scale), trial.level)
        ctrs.save(study, directory / "study.ctrs")
        history, loaded = study.history_, ctrs.load(directory / "study.ctrs")
        assert_frame_equal(open_study(path=path).history_, history, check_exact=True)
        assert_frame_equal(loaded.history_, history, check_exact=True)
        assert loaded.ask(new=True) == study.ask(new=True), seed


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(count):
            check_round_trip(seed, Path(directory))
    print(f"{count} studies round-tripped")
