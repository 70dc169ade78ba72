"""Resuming journals and saved studies, and rejecting invalid ones."""

import contextlib
import copy
import pickle
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from study.helpers import SIMULATORS, create_study, run_to_completion

import ctrs
from ctrs._core import storage


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.db"


def test_pending_trials_are_returned_first_after_restart(path):
    with create_study(path) as study:
        first, second, third = (study.ask() for _ in range(3))
        study.tell(second, 1.0)
    study = create_study(path)
    assert study.ask(new=True).id == 3
    assert [study.ask(), study.ask()] == [first, third]
    assert study.ask().id == 4


def test_finished_study_resumes_only_with_larger_budget(path):
    before = run_to_completion(create_study(path)).history_
    assert create_study(path).ask() is None
    assert create_study(path, budget=10).ask() is None
    after = run_to_completion(create_study(path, budget=40))
    assert after.spent_ == 40
    assert_frame_equal(after.history_[: len(before)], before)


def test_imported_trials_are_deduplicated_except_replicates(path):
    runs = [([0.1, 0.1, 0.2], [1.0, 1.0, np.nan]), ([0.3], [2.0])]
    for _ in range(2):
        assert len(create_study(path, runs=runs).history_) == 4


def test_journal_round_trip_is_bit_identical(path):
    values = [0.1 + 0.2, -5e-324, 1e100, np.nan]
    with create_study(path, bounds=[(1e-9, 3e-9), (-1e7, np.pi)]) as study:
        for value in values:
            study.tell(study.ask(), value)
    reloaded = create_study(path, bounds=study.bounds).history_
    assert_frame_equal(reloaded, study.history_, check_exact=True)
    np.testing.assert_array_equal(reloaded.y, values)


def test_studies_on_same_journal_share_budget_across_threads(path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_to_completion, [create_study(path, budget=60) for _ in range(4)]))
    history = create_study(path).history_
    assert history.cost.sum() == 60
    assert not history.duplicated(["level", "x0"]).any()


@pytest.mark.parametrize(
    "change", [{"bounds": [(0.5, 2)]}, {"bounds": {"a": (0, 1)}}, {"costs": [1, 5]}]
)
def test_incompatible_config_is_rejected(path, change):
    create_study(path).close()
    with pytest.raises(ValueError, match=f"holds a study with {next(iter(change))}"):
        create_study(path, **change)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 4", "newer format 4"),
        ("PRAGMA user_version = 2", "altered"),
        ("PRAGMA application_id = 7", "not a study's journal"),
        ("ALTER TABLE runs ADD COLUMN note", "altered"),
        ("CREATE TRIGGER purge AFTER INSERT ON RUNS BEGIN DELETE FROM runs; END", "altered"),
        ("DELETE FROM study", "'study' does not match its checksum"),
        ("DELETE FROM checksums", "not a valid study journal"),
        ("UPDATE study SET setting = '[]'", "'study' does not match its checksum"),
        ("DELETE FROM runs WHERE id = (SELECT max(id) FROM runs)", "'runs' does not match"),
        ("UPDATE runs SET cost = 2", "'runs' does not match its checksum"),
    ],
)
def test_modified_journal_is_rejected(path, statement, message):
    run_to_completion(create_study(path, budget=6)).close()
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)
    with pytest.raises(ValueError, match=message):
        create_study(path)


def test_journal_accepts_user_objects_and_maintenance(path):
    run_to_completion(create_study(path, budget=6)).close()
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(
            "CREATE INDEX by_status ON runs (status); CREATE VIEW costs AS SELECT cost FROM runs;"
            "CREATE TABLE notes (note); ANALYZE; VACUUM"
        )
    run_to_completion(create_study(path))
    assert create_study(path).spent_ == 30


def test_flipped_bit_never_changes_history(path):
    def get_rows(study):
        return [run.to_row() for run in study.get_trial_arrays().runs]

    with run_to_completion(create_study(path, budget=12)) as study:
        expected_rows = get_rows(study)
    content, rejected_count = path.read_bytes(), 0
    rng = np.random.default_rng(0)
    for offset in rng.choice(np.flatnonzero(list(content)), 300):
        corrupt_content = bytearray(content)
        corrupt_content[offset] ^= 1 << rng.integers(8)
        path.write_bytes(corrupt_content)
        try:
            assert get_rows(create_study(path)) == expected_rows
        except ValueError:
            rejected_count += 1
    assert rejected_count > 250


def test_non_journal_files_are_rejected_and_unmodified(path):
    run_to_completion(create_study(path, budget=6)).close()
    for content in (b"x,y\n1,2\n", path.read_bytes()[:5000]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a valid study journal"):
            create_study(path)
        assert path.read_bytes() == content
    with pytest.raises(ValueError, match="regular file"):
        create_study(path.parent)
    with pytest.raises(OSError, match="cannot use the journal"):
        create_study(path.parent / "missing" / "study.db")


def test_tell_raises_after_journal_is_overwritten(path):
    study = create_study(path, model=None)
    trial = study.ask()
    ctrs.save(study, path.with_suffix(".ctrs"))
    path.with_suffix(".ctrs").replace(path)
    with pytest.raises(OSError, match="cannot use the journal"):
        study.tell(trial, 1.0)


def round_trip_study(study):
    return storage.from_bytes(storage.to_bytes(study))


@pytest.mark.parametrize("model", [ctrs.Cokriging(link="linear"), ctrs.MultiFidelityWavelet()])
def test_copies_select_same_trial_without_writing_journal(path, model):
    study = create_study(path, bounds={"speed": (0, 1)}, model=model, seed=3).run(SIMULATORS)
    study.budget = 40
    copies = [round_trip_study(study), pickle.loads(pickle.dumps(study)), copy.deepcopy(study)]
    trials = [study_copy.ask() for study_copy in copies]
    assert study.pending_ == []
    assert trials == [study.ask()] * 3
    assert_frame_equal(copies[0].history_[:-1], study.history_[:-1])


@pytest.mark.parametrize(
    "change",
    [
        {"budget": -1},
        {"setting": {"costs": [2, 1]}},
        {"model": {"kind": "load", "settings": {}}},
        {"runs": {"level": 7}},
        {"runs": {"params": "[]"}},
        {"runs": {"status": "lost"}},
        {"runs": {"outputs": '{"y": Infinity}'}},
        {"runs": {"cost": -1.0}},
        {"runs": {"id": 1}},
        {"runs": {"params": "[NaN]"}},
        {"runs": {"outputs": "{}"}},
        {"runs": {"start_time": 1e300}},
        {"runs": {"duration": "long"}},
    ],
)
def test_invalid_saved_state_is_rejected(change, monkeypatch):
    study = create_study(model=None)
    study.tell(study.ask(), 1.0)
    state = study._to_state()
    invalid_state = (
        state
        | change
        | {
            "setting": state["setting"] | change.get("setting", {}),
            "runs": [state["runs"][0]._replace(**change.get("runs", {}))],
        }
    )
    monkeypatch.setattr(study, "_to_state", lambda: invalid_state)
    with pytest.raises(ValueError, match=r"\w"):
        round_trip_study(study)
