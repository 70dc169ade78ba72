"""Fuzz the loader of saved files: `python tests/stress/loader.py [SECONDS [SEED]]`.

Each file is corrupted and given a valid checksum, so that the corruption reaches the models. It
must raise `ValueError` or load as a usable model, within the time and memory limits.
"""

import faulthandler
import hashlib
import random
import re
import resource
import struct
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

import ctrs
from ctrs._core import storage

HEADER = struct.Struct("<8sIQQ")
TOKENS = [b"0", b"-1", b"1", b"7", b"4000000000", b"1e308", b"NaN", b"null", b"[]", b'""', b"{}"]
FLOATS = [0.0, -1.0, 1e-320, 1e308, -1e308, float("inf"), float("nan")]


def create_test_cases() -> list[tuple[Any, Callable[[Any], object]]]:
    """Return a small model of each class, paired with a function that exercises it."""
    rng = np.random.default_rng(0)
    y, X = np.sin(np.arange(150) * np.pi / 3) + rng.normal(size=150) / 9, rng.random((150, 1))
    levels = [(X[:40], np.sin(6 * X[:40, 0])), (X[40:60], np.sin(6 * X[40:60, 0]) + X[40:60, 0])]
    streams = [ctrs.Forecaster(), ctrs.ContextTree((-2, 2), depth=3), ctrs.RLS(3), ctrs.Detector()]
    for model in streams:
        model.run(y, X)
    fleet = ctrs.Fleet(ctrs.RLS(3), ["a", ("b", 1)])
    fleet.run([y, y], [X, X])
    surrogates = [
        ctrs.Kriging().fit(*levels[1]),
        ctrs.Cokriging().fit(levels),
        ctrs.WaveletRegressor().fit(*levels[0]),
        ctrs.MultiFidelityWavelet().fit(levels),
    ]
    study = ctrs.Study([(0, 1)], [1, 5], budget=200, runs=levels)

    def exercise_stream_model(model: Any) -> object:
        return model.run(y, X), model.forecast(20, X[:20]), repr(model), storage.to_bytes(model)

    return [
        *((model, exercise_stream_model) for model in streams),
        *((model, lambda model: model.predict(X[:5], return_std=True)) for model in surrogates),
        (fleet, lambda fleet: [fleet.update(y[:2], X[:2]), *map(fleet.__getitem__, fleet)]),
        (study, lambda study: study.history_),
    ]


def corrupt_file(content: bytes, rng: random.Random) -> bytes:
    magic, version, json_length, _ = HEADER.unpack_from(content)
    text = content[HEADER.size : HEADER.size + json_length]
    data = bytearray(content[HEADER.size + json_length : -32])
    for _ in range(rng.choice([1, 1, 2, 5])):
        # MessagePack stores a value after each field name, and NumPy one every eight bytes.
        fields = [match.end() for match in re.finditer(rb"[\xa3-\xb0][a-z_]{3,16}", data)]
        offset = (
            rng.choice(fields) if fields and rng.random() < 0.7 else rng.randrange(len(data) + 1)
        )
        mutation_draw = rng.random()
        if mutation_draw < (0.1 if len(fields) > 20 else 0.6):
            token = rng.choice(list(re.finditer(rb'"[^"]*"|[\w.+-]+|\[[^\[\]]*\]', text)))
            text = text[: token.start()] + rng.choice(TOKENS) + text[token.end() :]
        elif data[offset : offset + 1] == b"\xcb":
            data[offset + 1 : offset + 9] = struct.pack(">d", rng.choice(FLOATS))
        elif len(fields) <= 20:
            data[offset // 8 * 8 : offset // 8 * 8 + 8] = struct.pack("<d", rng.choice(FLOATS))
        elif mutation_draw < 0.5:
            data[offset : offset + 1] = rng.choice(
                [b"\xce" + b"\xff" * 4, b"\xcf" + b"\xff" * 8, b"\0"]
            )
            text = re.sub(rb'"\$bytes":\[0,\d+', b'"$bytes":[0,%d' % len(data), text)
        else:
            data[offset : offset + 1] = bytes([rng.choice([rng.randrange(8), rng.randrange(256)])])
    body = HEADER.pack(magic, version, len(text), len(data)) + text + data
    return body + hashlib.sha256(body).digest()


def fuzz_loader(seconds: float, seed: int) -> None:
    files = [
        (type(model).__name__, storage.to_bytes(model), exercise_model)
        for model, exercise_model in create_test_cases()
    ]
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    warnings.simplefilter("ignore")  # Corrupted values may overflow.
    outcomes: Counter[str] = Counter()
    deadline = time.process_time() + seconds
    while time.process_time() < deadline:
        seed += 1
        name, content, exercise_model = files[seed % len(files)]
        faulthandler.dump_traceback_later(120, exit=True)
        try:
            model = None
            with suppress(ValueError):
                model = storage.from_bytes(corrupt_file(content, random.Random(seed)))
                exercise_model(model)
        except BaseException as error:
            error.add_note(f"{name}; to replay: python tests/stress/loader.py 1 {seed - 1}")
            raise
        outcomes["rejected" if model is None else "loaded"] += 1
    faulthandler.cancel_dump_traceback_later()
    print(f"loader: {dict(outcomes)}")


if __name__ == "__main__":
    fuzz_loader(float(sys.argv[1]) if sys.argv[1:] else 60, int(sys.argv[2]) if sys.argv[2:] else 0)
