"""Regenerates src/horizon/weights.bin: `python -m training.horizon`."""

from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from training.horizon.examples import COLUMN_COUNT, generate_examples
from training.horizon.network import train_network

SHARD_COUNT, SHARD_ROWS = 6, 500_000
TRAINING_STEPS = 4500
WEIGHTS_PATH = Path(__file__).parents[2] / "src/horizon/weights.bin"


def main() -> None:
    table = np.empty((SHARD_COUNT, SHARD_ROWS, COLUMN_COUNT), np.float16)
    jobs = (delayed(generate_examples)(1 + shard, SHARD_ROWS) for shard in range(SHARD_COUNT))
    for shard, rows in enumerate(Parallel(-1, return_as="generator", verbose=10)(jobs)):
        table[shard] = rows
    WEIGHTS_PATH.write_bytes(
        train_network(table.reshape(-1, COLUMN_COUNT), TRAINING_STEPS).to_bytes()
    )


if __name__ == "__main__":
    main()
