"""`Command`: its input files, its outputs, and the lifetime of its processes."""

import contextlib
import os
import pickle
import signal
import sys
from pathlib import Path

import joblib
import pytest
from cluster import cluster  # noqa: F401
from study import helpers
from study.helpers import create_study, wait_until

import ctrs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs sh, setsid and /proc")

# The script starts a child that ignores SIGTERM, and an orphan in a session of its own.
START_DESCENDANTS = """
(trap '' TERM; exec sleep 120) & echo $! >> pids.tmp
(setsid sleep 120 & echo $! >> pids.tmp)
echo $$ >> pids.tmp; mv pids.tmp pids
"""
BLOCKING_SOLVER = ["sh", "-c", START_DESCENDANTS + "wait"]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_single_trial(**params):
    space = ctrs.Space({name: [value] for name, value in params.items()})
    return create_study(bounds=space, costs=[1]).ask()


def get_running_pids(trial_id=0):
    """Return the process ids that the trial's solver recorded and that have not exited."""
    pids, running_pids = Path(f"trials/{trial_id}/pids").read_text().split(), []
    assert len(pids) == 3
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if "State:\tZ" not in Path(f"/proc/{pid}/status").read_text():
                running_pids.append(pid)
    return running_pids


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_templates_are_filled_and_outputs_are_read(n_jobs):
    Path("case.template").write_text('{"loss": $wall, "id": ${trial_id}}')
    Path("solve.sh").write_text("#!/bin/sh\ncp input/case.inp result.json\n")
    Path("solve.sh").chmod(0o755)
    solver = ctrs.Command(["./solve.sh"], templates={"input/case.inp": "case.template"})
    os.chdir("..")  # Relative paths start at the directory in which the Command was created.
    study = create_study(bounds={"wall": (1, 2)}, costs=[1], budget=3, goal={"loss": "minimize"})
    history = study.run(solver, n_jobs).history_
    assert list(history.loss) == list(history.wall)
    assert list(history["id"]) == [0, 1, 2]


def test_command_and_function_share_process_pool():
    solver = ctrs.Command(["echo", "$x0"], output="stdout.txt")
    history = create_study(budget=8).run([lambda x: x[0], solver], timeout=60).history_
    assert list(history.y) == list(history.x0)
    assert sorted(map(int, os.listdir("trials"))) == list(history.index[history.level == 1]) != []


def test_template_keeps_other_bytes_and_its_mode():
    Path("run.template").write_bytes(b"#!/bin/sh\n# $ 5 \xb5m $$HOME\r\necho $n > result.json\n")
    Path("run.template").chmod(0o555)
    solver = ctrs.Command(["./run.sh"], templates={"run.sh": "run.template"})
    assert pickle.loads(pickle.dumps(solver))(create_single_trial(n=7)) == 7
    assert b"# $ 5 \xb5m $HOME\r\necho 7" in Path("trials/0/run.sh").read_bytes()


@pytest.mark.parametrize(
    "arguments",
    [
        ["printf", "%s", "$label"],
        ["sh", "-c", 'printf %s "$label"'],
        ["env", "sh", "-ec", "--", 'printf %s "$1"', "sh", "${label}"],
    ],
)
def test_values_are_not_parsed_by_a_shell(arguments):
    label = "a b\"; touch created; '$(touch created) $label"
    solver = ctrs.Command(arguments, output=lambda path: (path / "stdout.txt").read_text())
    assert solver(create_single_trial(label=label)) == label
    assert sorted(os.listdir("trials/0")) == ["stderr.txt", "stdout.txt"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sh", "-c", "echo 1 > result.json; echo no mesh >&2; exit 3"], "status 3; .*0: no mesh"),
        (["sh", "-c", "kill -9 $$"], "signal 9"),
        (["sh", "-c", "echo diverged >&2"], "cannot read .*result.json.*diverged"),
        (["sh", "-c", "echo '{' > result.json"], "cannot read .*result.json"),
        (["./missing"], "cannot start the program.*missing"),
    ],
)
def test_failure_reports_cause_and_keeps_directory(arguments, message):
    study = create_study(costs=[1], budget=1)
    with pytest.raises(RuntimeError, match=message):
        study.run(ctrs.Command(arguments))
    assert list(study.history_.status) == ["failed"]
    assert Path("trials/0/stderr.txt").exists()


def test_output_of_earlier_attempt_is_kept_but_not_read():
    trial = create_single_trial(n=1)
    assert ctrs.Command(["sh", "-c", "echo 5 > result.json"])(trial) == 5
    for _ in range(2):
        with pytest.raises(ValueError, match="cannot read"):
            ctrs.Command(["true"])(trial)
    assert sorted(os.listdir("trials")) == ["0", "0.1", "0.2"]
    assert Path("trials/0.1/result.json").read_text() == "5\n"


def test_output_of_concurrent_study_is_rejected():
    script = "mv ../0 ../0.1; mkdir ../0; echo 5 > ../0/result.json"
    with pytest.raises(RuntimeError, match="another study"):
        ctrs.Command(["sh", "-c", script])(create_single_trial(n=1))


def test_invalid_arguments_are_rejected_before_first_trial():
    with pytest.raises(TypeError, match="non-empty list"):
        ctrs.Command("./solve.sh case.inp")
    with pytest.raises(ValueError, match="inside the trial's directory"):
        ctrs.Command(["true"], templates={"../case.inp": "case.template"})
    with pytest.raises(ValueError, match="inside the trial's directory"):
        ctrs.Command(["true"], output=Path("result.json").absolute())
    solver, study = ctrs.Command(["true"], templates={"a": "a.template"}), create_study(costs=[1])
    with pytest.raises(TypeError, match="needs a Trial"):
        solver({"x0": 1})
    with pytest.raises(FileNotFoundError, match=r"a\.template"):
        study.run(solver)
    Path("a.template").write_text("$x1")
    with pytest.raises(ValueError, match=r"unknown placeholder \$x1; expected one of 'x0'"):
        study.run(solver)
    assert study.history_.empty


def test_descendants_end_when_program_exits():
    solver = ctrs.Command(["sh", "-c", START_DESCENDANTS + "echo 1 > result.json"])
    assert solver(create_single_trial(n=1)) == 1
    assert get_running_pids() == []


def test_program_gets_sigterm_before_sigkill():
    script = "trap 'touch terminated' TERM; sleep 120 & touch started; wait; exit 0"
    with pytest.raises(RuntimeError, match="cancelled"):
        ctrs.Command(["sh", "-c", script])(
            create_single_trial(n=1), is_cancelled=Path("trials/0/started").exists
        )
    assert Path("trials/0/terminated").exists()


def check_timeout_ends_descendants():
    with pytest.raises(RuntimeError, match="TimeoutError: no result after 3 s"):
        create_study(costs=[1], budget=1).run(ctrs.Command(BLOCKING_SOLVER), n_jobs=2, timeout=3)
    assert get_running_pids() == []


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_descendants_end_on_timeout(backend):
    with joblib.parallel_config(backend=backend):
        check_timeout_ends_descendants()


def test_descendants_end_on_dask_timeout_and_client_exit(cluster):  # noqa: F811
    check_timeout_ends_descendants()
    Path("trials/0/pids").unlink()
    process = helpers.start_process(
        helpers.run_command_on_dask, ctrs.Command(BLOCKING_SOLVER), cluster.scheduler.address
    )
    check_signal_ends_descendants(process, signal.SIGKILL)


def check_signal_ends_descendants(process, signal_number):
    try:
        wait_until(Path("trials/0/pids").exists)
        assert len(get_running_pids()) == 3
    finally:
        os.kill(process.pid, signal_number)
        process.join(60)
    wait_until(lambda: not get_running_pids())


@pytest.mark.parametrize(
    ("signal_name", "n_jobs"), [("SIGINT", 1), ("SIGINT", 2), ("SIGTERM", 1), ("SIGKILL", 2)]
)
def test_descendants_end_with_study_process(tmp_path, signal_name, n_jobs):
    path, solver = tmp_path / "study.db", ctrs.Command(BLOCKING_SOLVER)
    process = helpers.start_process(helpers.run_command, solver, path, n_jobs)
    check_signal_ends_descendants(process, signal.Signals[signal_name])
    assert list(create_study(path, costs=[1]).history_.status) == ["pending"]


@pytest.mark.parametrize("name", ["wall thickness", "wall-gap", "größe", "2theta", "a.b"])
def test_any_variable_name_is_substituted(name):
    placeholder, trial = f"${{{name}}}", create_single_trial(**{name: 7})
    Path("case.template").write_text(placeholder, encoding="utf-8")
    assert ctrs.Command(["true"], templates={"result.json": "case.template"})(trial) == 7
    assert ctrs.Command(["echo", placeholder], output="stdout.txt")(trial) == 7


@pytest.mark.parametrize("script", ["echo ${n:-0}", "echo $((n))", ": \"'$n'\" '$1'; echo $n"])
def test_shell_script_gets_variable_in_any_expansion(script):
    assert ctrs.Command(["sh", "-c", script], output="stdout.txt")(create_single_trial(n=7)) == 7


@pytest.mark.parametrize("script", ["awk 'BEGIN { print $x + 1 }'", "echo ${wall-gap}"])
def test_placeholder_that_shell_cannot_expand_is_rejected(script):
    study = create_study(bounds={"x": (0, 1), "wall-gap": (0, 1)}, costs=[1])
    with pytest.raises(ValueError, match="the shell cannot expand"):
        study.run(ctrs.Command(["sh", "-c", script]))
    assert study.history_.empty


@pytest.mark.parametrize(
    ("arguments", "template", "misspelling"),
    [
        (["awk", "-v", "gap=$gpa", "BEGIN { print 2 * gap }"], "", "$gpa"),
        (["sh", "-c", "echo 1$GAP"], "", "$GAP"),
        (["cat", "case.inp"], "gap = {gap}", "{gap}"),
    ],
)
def test_misspelt_placeholder_raises_before_first_trial(arguments, template, misspelling):
    Path("case.template").write_text(template)
    study = create_study(bounds={"gap": (0, 1)}, costs=[1])
    with pytest.raises(ValueError, match="passes variable 'gap'") as caught:
        study.run(ctrs.Command(arguments, templates={"case.inp": "case.template"}))
    assert str(caught.value).endswith(misspelling)
    assert study.history_.empty


def test_shell_variable_with_similar_name_is_accepted():
    command = ctrs.Command(["sh", "-c", "count2=$((count * 2)); echo $count2"], output="stdout.txt")
    study = create_study(bounds=ctrs.Space({"count": range(3, 5)}), costs=[1]).run(command)
    assert sorted(study.history_.y) == [6, 8]


@pytest.mark.parametrize("text", ["null", '{"y": null}'])
def test_json_null_fails_trial_without_stopping_run(text):
    script = f"test $trial_id = 0 && echo '{text}' || echo 1"
    command = ctrs.Command(["sh", "-c", script], output="stdout.txt")
    with pytest.warns(RuntimeWarning, match="is nan"):
        study = create_study(costs=[1], budget=2).run(command)
    assert list(study.history_.status) == ["failed", "done"]


def test_error_of_output_function_names_directory():
    solver = ctrs.Command(["true"], output=lambda _: float("diverged"))
    with pytest.raises(ValueError, match=r"trials/0: .*diverged"):
        solver(create_single_trial(n=1))
