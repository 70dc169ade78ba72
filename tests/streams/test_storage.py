import hashlib
import itertools
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ctrs
from ctrs._core import storage

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture
def saved_path(create_model, generate_ar1, tmp_path):
    model = create_model()
    model.run(generate_ar1(300))
    ctrs.save(model, tmp_path / "model.ctrs")
    return tmp_path / "model.ctrs"


def append_checksum(body):
    return body + hashlib.sha256(body).digest()


@pytest.mark.parametrize("name", ["Forecaster", "ContextTree", "RLS"])
def test_version_1_files_load_without_accuracy_loss(name):
    recorded = json.loads((FIXTURES / "version-1.json").read_text())
    model = ctrs.load(FIXTURES / f"{name}-1.ctrs")
    assert (type(model).__name__, model.steps, model.input_names) == (name, 200, ("heat",))
    y = np.array(recorded["y"])
    actual, recorded_predictions = model.run(y, recorded["heat"]), np.array(recorded[name])
    assert actual[0] == pytest.approx(recorded_predictions[0], abs=0.01 * y.std())
    assert np.mean((actual - y) ** 2) <= 1.01 * np.mean((recorded_predictions - y) ** 2)


@pytest.mark.parametrize("name", ["Forecaster", "ContextTree", "RLS"])
def test_migrated_model_round_trips_as_current_version(name):
    recorded = json.loads((FIXTURES / "version-1.json").read_text())
    model = ctrs.load(FIXTURES / f"{name}-1.ctrs")
    assert model._to_state()["learnt"][:2] == b"\x92\x03"
    reloaded = storage.from_bytes(storage.to_bytes(model))
    expected, actual = (
        instance.run_intervals(recorded["y"], recorded["heat"]) for instance in (model, reloaded)
    )
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", ["Forecaster", "ContextTree", "RLS"])
def test_version_2_files_load_without_accuracy_loss(name):
    recorded = json.loads((FIXTURES / "version-2.json").read_text())
    model, y = ctrs.load(FIXTURES / f"{name}-2.ctrs"), np.array(recorded["y"])
    assert (type(model).__name__, model.steps, model.input_names) == (name, 200, ("heat",))
    assert np.mean((model.run(y, recorded["heat"]) - y) ** 2) <= 1.01 * recorded[name]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("name", "value"), [("Forecaster", -500), ("ContextTree", -9999), ("RLS", -5000)]
)
def test_file_saved_during_an_excursion_resumes_it(name, value, version, rng):
    # Each model was saved after 60 values of 55 ± 4, and then at least 10 times `value`.
    model = ctrs.load(FIXTURES / f"{name}-{version}-excursion.ctrs")
    assert model.missing_values == ([999] if version == 3 else [])
    assert model.predict() == pytest.approx(30 if name == "ContextTree" else value)
    assert model.forecast(3).lower.max() <= value + 1e-6
    model.run(np.r_[value, rng.normal(55, 4, 14)])
    mean, lower, upper = model.forecast(12)
    assert np.abs(mean - 55).mean() < 2
    assert np.max(upper - lower) < 25


def test_version_1_forecaster_with_zero_first_error_loads():
    model = ctrs.load(
        FIXTURES / "Forecaster-1-four-values.ctrs"
    )  # Saved after the values 5, 5, 4, 4.
    assert model.steps == 4
    assert model.predict() == pytest.approx(4, abs=0.5)


def test_every_short_stream_saves_and_loads(create_model):
    for y in itertools.product([5, 4, np.nan], repeat=4):
        model = create_model()
        model.run(y)
        assert storage.from_bytes(storage.to_bytes(model)).predict() == model.predict()


@pytest.mark.skipif(sys.platform != "linux", reason="requires RLIMIT_AS")
def test_allocation_failure_raises_memory_error_and_model_stays_usable():
    script = """
import copy, pickle, resource, numpy as np, pytest, ctrs
y, model = np.random.default_rng(0).random(5000), ctrs.ContextTree((0, 1), 32, 256, 256)
cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 150_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
with pytest.raises(MemoryError, match="smaller `memory`"):
    model.run(y)
with pytest.raises(MemoryError, match="saving"):
    pickle.dumps(model)
with pytest.raises(MemoryError, match="copy"):
    [copy.copy(model) for _ in range(9)]
assert 0 < model.steps < 5000 and 0 <= model.predict() <= 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_truncated_or_modified_file_is_rejected(saved_path):
    content = saved_path.read_bytes()
    for length in (1, 20, len(content) // 2, len(content) - 1):
        saved_path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="truncated"):
            ctrs.load(saved_path)
    for offset in (30, len(content) // 2, len(content) - 1):
        saved_path.write_bytes(
            content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]
        )
        with pytest.raises(ValueError, match="checksum"):
            ctrs.load(saved_path)


def test_newer_format_version_is_rejected_with_upgrade_hint(saved_path):
    content = saved_path.read_bytes()
    saved_path.write_bytes(append_checksum(content[:8] + struct.pack("<I", 4) + content[12:-32]))
    with pytest.raises(ValueError, match=r"newer format 4.*upgrade"):
        ctrs.load(saved_path)


def test_corruption_with_valid_checksum_is_rejected_or_harmless(saved_path, rng):
    body, rejected_count = saved_path.read_bytes()[:-32], 0
    for _ in range(300):
        corrupted = bytearray(body)
        corrupted[rng.integers(28, min(len(body), rng.choice([600, 10**9])))] = rng.integers(256)
        saved_path.write_bytes(append_checksum(bytes(corrupted)))
        try:
            model = ctrs.load(saved_path)
        except ValueError:
            rejected_count += 1
        else:
            assert len(model.run(np.arange(20.0))) == len(model.forecast(20).mean)
    assert rejected_count > 30


def test_class_outside_allowlist_is_rejected(tmp_path):
    text = json.dumps({"$model": "os.system", "state": "echo"}).encode()
    header = struct.pack("<8sIQQ", b"\x89CTRS\r\n\x1a", 1, len(text), 0)
    (tmp_path / "file").write_bytes(append_checksum(header + text))
    with pytest.raises(ValueError, match="unknown model class"):
        ctrs.load(tmp_path / "file")


@pytest.mark.parametrize("content", [b"", b"time,value\n1,2\n", b"\x80\x04K\x01."])
def test_other_file_formats_are_rejected(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ValueError, match=r"not a file written by ctrs\.save"):
        ctrs.load(tmp_path / "file")


def test_failed_save_preserves_existing_file_and_leaves_no_temporary_file(saved_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    before = saved_path.read_bytes()
    with pytest.raises(TypeError, match="model must be one of"):
        ctrs.save([1, 2], saved_path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        ctrs.save(ctrs.RLS(), saved_path)
    assert list(saved_path.parent.iterdir()) == [saved_path]
    assert saved_path.read_bytes() == before
