"""Backward compatibility of file formats, and serialization round trips."""

import contextlib
import itertools
import math
import pickle
import shutil
import signal
import sqlite3
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from study import helpers

import ctrs
from ctrs._core.locks import FileLock
from ctrs.study import Candidates

FIXTURE_DIRECTORY = Path(__file__).parent
SPEED = {"speed": (0, 2)}


@pytest.fixture
def v1_journal(tmp_path):
    return Path(shutil.copy(FIXTURE_DIRECTORY / "version1.db", tmp_path))


def read_version(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def test_files_of_version_1_open(v1_journal):
    journalled = ctrs.Study(SPEED, [1, 4], 30, path=v1_journal)
    assert read_version(v1_journal) == 3
    for study in (journalled, ctrs.load(FIXTURE_DIRECTORY / "version1.ctrs")):
        history = study.history_
        assert list(history.status) == ["done", "failed", "done", "done", "done", "pending"]
        np.testing.assert_array_equal(history.y, [1.5, np.nan, -2, 0.25, 3, np.nan])
        assert (study.spent_, study.best_.y, list(study.best_.x)) == (1, -2, [0.5])
        assert study.model_.predict([0.5]) == pytest.approx(-2, abs=0.05)
        assert study.ask().id == 5


def test_rejected_journal_is_not_migrated(v1_journal):
    with pytest.raises(ValueError, match="holds a study with costs"):
        ctrs.Study(SPEED, [1, 5], 30, path=v1_journal)
    assert v1_journal.read_bytes() == (FIXTURE_DIRECTORY / "version1.db").read_bytes()


def test_journal_locked_by_version_1_is_not_migrated(v1_journal):
    with contextlib.closing(sqlite3.connect(f"{v1_journal}-lock")) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        with pytest.raises(RuntimeError, match="older ctrs"):
            ctrs.Study(SPEED, [1, 4], 30, path=v1_journal)
    assert read_version(v1_journal) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL and fork")
@pytest.mark.parametrize("version", [1, 2])
def test_migration_is_atomic_under_kill_before_each_statement(tmp_path, version):
    saved, versions = ctrs.load(FIXTURE_DIRECTORY / f"version{version}.ctrs"), set()
    bounds = SPEED if version == 1 else saved.bounds
    options = {"goal": saved.goal, "constraints": saved.constraints}
    for statement_index in itertools.count():
        path = tmp_path / f"{statement_index}.db"
        shutil.copy(FIXTURE_DIRECTORY / f"version{version}.db", path)
        code = helpers.run_in_process(
            helpers.kill_process_in_migration, path, bounds, options, statement_index
        )
        versions.add(read_version(path))
        with ctrs.Study(bounds, [1, 4], 30, path=path, **options) as study:
            assert_frame_equal(study.history_, saved.history_)
        if code == 0:
            break
        assert code == -signal.SIGKILL
    assert versions == {version, 3}


def test_version_2_journal_migrates_with_user_objects_once_unlocked(tmp_path):
    saved = ctrs.load(FIXTURE_DIRECTORY / "version2.ctrs")
    path = shutil.copy(FIXTURE_DIRECTORY / "version2.db", tmp_path)
    open_study = partial(ctrs.Study, saved.bounds, [1, 4], 30, goal=saved.goal, path=path)
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript("CREATE INDEX by_level ON runs (level); ANALYZE")
        lock = FileLock(path)
        with pytest.raises(RuntimeError, match="older ctrs"):
            open_study()
        assert read_version(path) == 2
        lock.release()
        assert open_study().history_[["start_time", "duration"]].isna().all(axis=None)
        assert database.execute("SELECT count(*) FROM runs INDEXED BY by_level").fetchone() == (5,)
    assert read_version(path) == 3


def test_numpy_level_from_custom_model_is_stored_as_integer(tmp_path):
    class NumpyLevelModel(helpers.SpaceFillingModel):
        def offers(self, state):
            return [Candidates(np.int64(1), np.array([[0.5]]), np.ones(1))]

    with helpers.create_study(tmp_path / "study.db", model=NumpyLevelModel()) as study:
        trial = study.ask()
    assert helpers.create_study(tmp_path / "study.db").pending_ == [trial]


NAMES = st.text(max_size=4) | st.sampled_from(["$bytes", "$array", "$model", "y", "level", "\0"])
ERRORS = NAMES | st.just("\ud800")
RANGES = st.sampled_from([(0, 1), (-1e100, 1e100), (5e-324, 1e-300), (1e15, 1e15 + 2000)])


@settings(max_examples=30)
@given(
    bounds=st.lists(RANGES, min_size=1, max_size=2)
    | st.dictionaries(NAMES, RANGES, min_size=1, max_size=2),
    results=st.lists(st.floats() | ERRORS | st.none(), max_size=3),
    imported_y=st.lists(st.floats(), max_size=2),
    budget=st.sampled_from([0, 2.5, math.inf]),
    seed=st.sampled_from([0, np.uint64(2**64 - 1), 2**80]),
)
def test_study_round_trips_through_journal_file_and_pickle(
    bounds, results, imported_y, budget, seed
):
    def raise_error(text):
        raise RuntimeError(text)

    runs = [(np.full((len(imported_y), len(bounds)), -1e100), imported_y)]
    with tempfile.TemporaryDirectory() as directory:
        path, saved = Path(directory, "study.db"), Path(directory, "study.ctrs")
        with ctrs.Study(bounds, [1], 0, path=path, seed=seed, runs=runs) as study:
            for result in results:
                study.budget += 1
                if isinstance(result, str):
                    with pytest.raises(RuntimeError, match="failed"):
                        study.run(lambda x, text=result: raise_error(text))
                elif (trial := study.ask()) and result is not None:
                    study.tell(trial, result)
            study.budget = budget
        ctrs.save(study, saved)
        with ctrs.Study(bounds, [1], budget, path=path, runs=runs) as resumed:
            for copy in (resumed, ctrs.load(saved), pickle.loads(pickle.dumps(study))):
                assert_frame_equal(copy.history_, study.history_, check_exact=True)
                assert copy.budget == budget


OPTIONS = st.lists(
    NAMES | st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(-1e100, 1e100),
    min_size=1,
    max_size=3,
)


@settings(max_examples=20)
@given(
    variables=st.dictionaries(
        NAMES,
        OPTIONS | st.sampled_from([ctrs.Log(5e-324, 1e100), range(9, -9, -4), (-1, 1)]),
        min_size=1,
        max_size=3,
    ),
    outputs=st.dictionaries(NAMES, st.floats(), min_size=1, max_size=3),
    cost=st.none() | st.floats(0, 1e100),
    retracted=st.booleans(),
)
def test_design_study_round_trips_through_journal_file_and_pickle(
    variables, outputs, cost, retracted
):
    objective, *constrained = outputs
    open_study = partial(
        ctrs.Study,
        ctrs.Space(variables),
        [1],
        math.inf,
        goal={objective: "maximize"},
        constraints=dict.fromkeys(constrained, (-math.inf, 1)),
    )
    with tempfile.TemporaryDirectory() as directory:
        path, saved = Path(directory, "study.db"), Path(directory, "study.ctrs")
        with open_study(path=path) as study:
            trial = study.ask()
            study.tell(trial, outputs, cost=cost)
            study.add(trial.params, outputs)
            if retracted:
                study.retract(trial)
            study.ask()
        ctrs.save(study, saved)
        with open_study(path=path) as resumed:
            for copy in (resumed, ctrs.load(saved), pickle.loads(pickle.dumps(study))):
                assert_frame_equal(copy.history_, study.history_, check_exact=True)
                assert (copy.bounds, copy.goal) == (study.bounds, study.goal)
                assert (copy.constraints, copy.front_) == (study.constraints, study.front_)


def test_files_of_version_2_open(tmp_path):
    saved = ctrs.load(FIXTURE_DIRECTORY / "version2.ctrs")
    path = shutil.copy(FIXTURE_DIRECTORY / "version2.db", tmp_path)
    options = {"goal": saved.goal, "constraints": saved.constraints, "path": path}
    for study in (saved, ctrs.Study(saved.bounds, [1, 4], 30, **options)):
        assert list(study.history_.status) == ["done", "failed", "retracted", "done", "pending"]
        assert study.best_.params == {"wall": 2.0, "rate": 0.1, "ribs": 3, "alloy": "zinc"}
        assert (study.best_.outputs, study.spent_) == ({"mass": 5, "stress": 90}, 4.5)
        assert study.ask().id == 4
