"""`Command`, a simulator that runs an external program in one directory per trial."""

import contextlib
import difflib
import itertools
import json
import math
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

from ctrs.study import supervisor
from ctrs.study.records import Trial

type PathArgument = str | os.PathLike[str]

_TRIAL_ID_PLACEHOLDER = "trial_id"
_SHELLS = frozenset({"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "tcsh", "zsh"})
_POLL_INTERVAL = 0.1  # Seconds between checks for cancellation and timeout.
_STDERR_TAIL_BYTES = 600  # Length of the end of standard error that an error message includes.
# Matches an escape, a double-quoted string, or a single-quoted string, whose text is captured.
_SHELL_QUOTING = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'([^']*)'""", re.DOTALL)


class _InputTemplate(Template):
    """A `Template` that accepts Unicode identifiers, and any variable name in braces."""

    idpattern = r"[^\W\d]\w*"
    braceidpattern = r"[^{}\n]+"


class Command:
    """A simulator that runs an external program. All of its processes end with the trial.

    The placeholders `$name` and `${name}` stand for a variable's value, and `$trial_id` for the
    trial's id. A trial fails if the exit status is not 0, or if its output cannot be read.

    Parameters
    ----------
    arguments : list of str
        The program and its arguments, which may hold placeholders. No shell is involved. A
        relative path to the program starts at the current directory, but the program runs in the
        trial's directory.
    templates : dict, optional
        The path of a `string.Template` file, by the name of the input file to create from it.
    output : path or function
        A JSON file in the trial's directory that holds a number, or the outputs by name; or a
        function that maps that directory, a `Path`, to the result.
    directory : path
        The parent of the trials' directories, each of which is named after its trial's id and
        keeps the program's `stdout.txt` and `stderr.txt`.

    Examples
    --------
    >>> import sys, ctrs
    >>> solver = Command([sys.executable, "-c", "print(2 * $n)"], output="stdout.txt")
    >>> ctrs.Study(ctrs.Space({"n": [3, 4]}), [1], 2, goal="maximize").run(solver).best_.y
    8.0
    """

    def __init__(
        self,
        arguments: Sequence[PathArgument],
        *,
        templates: Mapping[str, PathArgument] | None = None,
        output: PathArgument | Callable[[Path], Any] = "result.json",
        directory: PathArgument = "trials",
    ) -> None:
        if isinstance(arguments, str | bytes | os.PathLike) or not arguments:
            raise TypeError(
                "arguments must be a non-empty list, such as ['./solve.sh', 'case.inp']; "
                f"got {arguments!r}"
            )
        if not isinstance(templates, Mapping | None):
            raise TypeError(f"templates must be a dict of paths by file name; got {templates!r}")
        self._templates = {
            _check_relative_path(name, "a key of templates"): Path(source).absolute()
            for name, source in (templates or {}).items()
        }
        self._output = output if callable(output) else _check_relative_path(output, "output")
        self._directory = Path(directory).absolute()
        self._arguments = [os.fspath(argument) for argument in arguments]
        program = self._arguments[0]
        if os.path.dirname(program) and Path(program) not in self._templates:
            self._arguments[0] = os.fspath(Path(program).absolute())

    def __repr__(self) -> str:
        return f"Command({self._arguments!r}, directory={os.fspath(self._directory)!r})"

    def __call__(
        self,
        trial: Trial,
        timeout: float | None = None,
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> Any:
        """Run the program for `trial`, and return the result to pass to `Study.tell`.

        Parameters
        ----------
        trial : Trial
            From `Study.ask`.
        timeout : float, optional
            The time in seconds after which the program is stopped and `TimeoutError` is raised.
        is_cancelled : function, optional
            It is polled. If it returns True, the program is stopped and `RuntimeError` is raised.
        """
        if not isinstance(trial, Trial):
            raise TypeError(
                "a Command needs a Trial: pass the Command itself to run, or call it with a trial "
                f"from ask; got {trial!r}"
            )
        self.check_placeholders(trial.names)
        values = {_TRIAL_ID_PLACEHOLDER: str(trial.id)} | {
            name: str(value) for name, value in trial.params.items()
        }
        directory = self._directory / str(trial.id)
        _create_empty_directory(directory)
        initial_status = directory.stat()
        self._write_input_files(directory, values)
        arguments, environment = _fill_arguments(self._arguments, values)
        exit_status = _run_supervised(arguments, environment, directory, timeout, is_cancelled)
        if exit_status is None:
            raise TimeoutError(f"no result after {timeout:g} s; see {directory}")
        if exit_status:
            cause = f"signal {-exit_status}" if exit_status < 0 else f"exit status {exit_status}"
            raise RuntimeError(f"{cause}; see {directory}: {_read_stderr_tail(directory)}")
        result = self._read_output(directory)
        if not os.path.samestat(initial_status, directory.stat()):
            raise RuntimeError(f"another study replaced {directory}: give each its own directory")
        return result

    def check_placeholders(self, variable_names: Iterable[str]) -> None:
        """Raise if a template is unreadable, or a placeholder is misspelt or cannot be filled."""
        known_names = [*variable_names, _TRIAL_ID_PLACEHOLDER]
        _, environment = _fill_arguments(self._arguments, dict.fromkeys(known_names, ""))
        texts = self._arguments[1:]
        for source in self._templates.values():
            template = _read_template(source)
            texts.append(template.template)
            for name in template.get_identifiers():
                if name not in known_names:
                    raise ValueError(
                        f"template {source} has the unknown placeholder ${name}; expected one of "
                        f"{', '.join(map(repr, known_names))}, or $$ for a literal $"
                    )
        _check_unused_variables(known_names, "\n".join(texts), environment)

    def _write_input_files(self, directory: Path, values: dict[str, str]) -> None:
        for name, source in self._templates.items():
            path, text = directory / name, _read_template(source).safe_substitute(values)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(source.stat().st_mode | 0o600)  # A script stays executable.
            path.write_bytes(text.encode(errors="surrogateescape"))

    def _read_output(self, directory: Path) -> Any:
        if callable(self._output):
            try:
                return self._output(directory)
            except Exception as error:
                raise ValueError(f"cannot read the output in {directory}: {error!r}") from error
        path = directory / self._output
        try:
            result = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise ValueError(
                f"cannot read {path} as JSON ({error}): {_read_stderr_tail(directory)}"
            ) from None
        # JSON has no NaN, so many encoders write null for a diverged output.
        if isinstance(result, dict):
            return {name: math.nan if y is None else y for name, y in result.items()}
        return math.nan if result is None else result


def _check_relative_path(name: PathArgument, subject: str) -> Path:
    path = Path(name)
    if path.anchor or ".." in path.parts or not path.parts:
        raise ValueError(f"{subject} must be a path inside the trial's directory; got {name!r}")
    return path


def _read_template(source: Path) -> Template:
    """Read a template so that its line endings and any non-UTF-8 bytes are preserved."""
    return _InputTemplate(source.read_bytes().decode(errors="surrogateescape"))


def _check_unused_variables(known_names: list[str], text: str, environment: dict[str, str]) -> None:
    """Raise `ValueError` if `text` lacks a variable's placeholder, but has a near miss of it.

    The program would run without that variable's value, and often succeed.
    """
    identifiers = _InputTemplate(text).get_identifiers()
    unknown_names = {name.lower(): name for name in identifiers if name not in known_names}
    for name in known_names:
        if name in {*identifiers, *environment, _TRIAL_ID_PLACEHOLDER}:
            continue
        matches = difflib.get_close_matches(name.lower(), unknown_names, 1)
        misspelling = f"${unknown_names[matches[0]]}" if matches else f"{{{name}}}"
        if matches or misspelling in text:
            raise ValueError(
                f"no argument or template passes variable {name!r} to the program: "
                f"expected ${{{name}}}, got {misspelling}"
            )


def _create_empty_directory(directory: Path) -> None:
    """Create `directory`. An earlier attempt is renamed, so that its output is never read."""
    if directory.exists():
        backups = (directory.with_suffix(f".{attempt}") for attempt in itertools.count(1))
        directory.rename(next(backup for backup in backups if not backup.exists()))
    directory.mkdir(parents=True)


def _fill_arguments(
    arguments: list[str], values: dict[str, str]
) -> tuple[list[str], dict[str, str]]:
    """Return the arguments with `values` substituted, and the environment variables to add.

    The script of `sh -c` is not modified. It gets its values as environment variables, which the
    shell does not parse as code.
    """

    def get_replacement(match: re.Match[str]) -> str:
        return values.get(match["named"] or match["braced"], match[0])

    filled_arguments = arguments[:1]
    environment: dict[str, str] = {}
    in_shell = expects_script = False
    for previous, argument in itertools.pairwise(arguments):
        in_shell |= Path(previous).stem in _SHELLS
        expects_script |= in_shell and bool(re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", previous))
        if expects_script and not argument.startswith("-"):
            in_shell = expects_script = False
            _check_shell_script(argument, values)
            names = values.keys() & re.findall(r"\w+", argument)
            environment |= {name: values[name] for name in names}
            filled_arguments.append(argument)
        else:
            filled_arguments.append(_InputTemplate.pattern.sub(get_replacement, argument))
    return filled_arguments, environment


def _check_shell_script(script: str, values: dict[str, str]) -> None:
    """Raise `ValueError` if `script` has a placeholder that the shell would not expand."""
    single_quoted_text = " ".join(_SHELL_QUOTING.findall(script))
    quoted_names = _InputTemplate(single_quoted_text).get_identifiers()
    for name in _InputTemplate(script).get_identifiers():
        is_shell_name = name.isascii() and name.isidentifier()
        if name in values and (name in quoted_names or not is_shell_name):
            cause = "it is in single quotes" if is_shell_name else "it is not a shell identifier"
            raise ValueError(
                f"the shell cannot expand ${{{name}}} in its script, because {cause}: "
                'pass it as an argument after the script and its name, and use "$1"'
            )


def _run_supervised(
    arguments: list[str],
    environment: dict[str, str],
    directory: Path,
    timeout: float | None,
    is_cancelled: Callable[[], bool],
) -> int | None:
    """Return the program's exit status, or None on timeout, once all its processes have ended."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    with (directory / supervisor.STDERR_NAME).open("wb") as stderr:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", supervisor.__file__, str(os.getpid()), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            cwd=directory,
            env=os.environ | environment,
            start_new_session=True,
        )
    try:
        while process.poll() is None:
            if is_cancelled():  # A program that handles SIGTERM may still exit with status 0.
                raise RuntimeError(f"the trial was cancelled; see {directory}")
            if time.monotonic() >= deadline:
                return None
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_INTERVAL)
    finally:
        report, _ = process.communicate(b"\n")  # Any input asks the supervisor to stop.
        if not report and sys.platform != "win32":  # The supervisor itself was killed.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    return int(report) if report else process.returncode


def _read_stderr_tail(directory: Path) -> str:
    path = directory / supervisor.STDERR_NAME
    with path.open("rb") as stderr:
        stderr.seek(max(path.stat().st_size - _STDERR_TAIL_BYTES, 0))
        return stderr.read().decode(errors="replace").strip() or "standard error is empty"
