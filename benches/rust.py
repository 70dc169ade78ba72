"""The Criterion benchmarks of streams.rs, as rows of the speed table."""

import re
import subprocess
from collections.abc import Iterator

from benches.harness import Timing

SAMPLE_COUNT = 10_000


def generate_speed_cases() -> Iterator[Timing]:
    command = ["cargo", "bench", "--quiet", "--", "--output-format", "bencher"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    for model, call, size, nanoseconds in re.findall(
        r"test (\w+)/(.+?)/(.+?) \.\.\. .*?bench:\s+([\d,]+)", output, flags=re.S
    ):
        yield Timing(
            f"{model}.{call}", "Rust", size, int(nanoseconds.replace(",", "")) * 1e-9 / SAMPLE_COUNT
        )
