"""A script that runs one program, and terminates all of its processes when the trial ends.

Its arguments are the parent's process id and the program's command line. It leads its own process
group, and stops the program when its standard input closes or its parent exits. A separate process
is needed, because a parent that gets SIGKILL cannot clean up. It uses only the standard library.
"""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable

STDOUT_NAME = "stdout.txt"
STDERR_NAME = "stderr.txt"

_GRACE_PERIOD = 1.0  # Seconds between SIGTERM and SIGKILL, in which a solver can return a licence.
_POLL_INTERVAL = 0.1  # Seconds between checks of the parent's process id.
_START_FAILURE_STATUS = 127  # The exit status that shells use for a missing program.
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def supervise_program(parent_pid: int, arguments: list[str]) -> None:
    """Run the program, write its exit status to standard output, and kill the process group."""
    stop_requests: queue.SimpleQueue[object] = queue.SimpleQueue()  # It is signal-safe.
    signal.signal(signal.SIGTERM, lambda *_: stop_requests.put(None))
    try:
        program = _start_program(arguments)
    except OSError as error:
        print(f"cannot start the program: {error}", file=sys.stderr)
        print(_START_FAILURE_STATUS)
        return
    _start_thread(lambda: stop_requests.put(os.read(sys.stdin.fileno(), 1)))
    if sys.platform == "win32":
        _start_thread(lambda: stop_requests.put(program.wait()))
        stop_requests.get()
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(program.pid)], capture_output=True)
        print(program.wait())
        return

    def reap_children() -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid == program.pid:
                    program.returncode = os.waitstatus_to_exitcode(status)
                    stop_requests.put(None)

    reaper = _start_thread(reap_children)
    # A fork of the parent can keep standard input open, so the process id is checked too.
    while os.getppid() == parent_pid:
        with contextlib.suppress(queue.Empty):
            stop_requests.get(timeout=_POLL_INTERVAL)
            break
    try:
        os.killpg(0, signal.SIGTERM)
        reaper.join(_GRACE_PERIOD)
        # Each pass orphans the next generation, which this subreaper then inherits.
        while reaper.is_alive() and sys.platform == "linux" and _kill_children():
            reaper.join(0.01)
        print(-signal.SIGKILL if program.returncode is None else program.returncode, flush=True)
    finally:
        os.killpg(0, signal.SIGKILL)


def _start_program(arguments: list[str]) -> subprocess.Popen[bytes]:
    initializer = None
    if sys.platform == "linux":
        import ctypes
        from functools import partial

        prctl = ctypes.CDLL(None).prctl
        # A subreaper inherits orphaned descendants, including those that left the process group.
        prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
        initializer = partial(prctl, _PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    with open(STDOUT_NAME, "wb") as stdout:
        return subprocess.Popen(
            arguments, stdin=subprocess.DEVNULL, stdout=stdout, preexec_fn=initializer
        )


def _start_thread(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, daemon=True)
    thread.start()
    return thread


def _kill_children() -> int:
    """Send SIGKILL to this process's children on Linux, and return how many received it."""
    killed_count = 0
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
            if b"\nPPid:\t%d\n" % os.getpid() in status.read():
                os.kill(int(pid), signal.SIGKILL)
                killed_count += 1
    return killed_count


if __name__ == "__main__":
    supervise_program(int(sys.argv[1]), sys.argv[2:])
