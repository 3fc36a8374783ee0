"""Asks fork_server.py for a process. Every Python that the tests start imports this module."""

import contextlib
import json
import os
import select
import signal
import socket
import sys

SERVER_VARIABLE = "MANYT5_TEST_FORK_SERVER"
_MODULES = ("snakemake", "manyt5.cli", "manyt5.worker")
_SCRIPTS = (".pyz", "stand_in.py", "_cases.py")


def start_up_variables(environment):
    """Gives those that Python or a library reads only once, as it starts or is imported."""
    prefixes = ("PYTHON", "LANG", "LC_ALL", "HF_", "ATEN_")
    names = (name for name in environment if name.startswith(prefixes))
    return {name: environment[name] for name in names if name != "PYTHONSAFEPATH"}


def can_fork(python, arguments, environment):
    """Only our own programs are forked, and only if they would start as the server did."""
    server = json.loads(environment.get(SERVER_VARIABLE, "{}"))
    if server.get("python") != python or server["variables"] != start_up_variables(environment):
        return False
    target, second, *_ = [*(word for word in arguments if word != "-P"), "", ""]
    return second in _MODULES if target == "-m" else target.endswith(_SCRIPTS)


class Forked:
    """A forked process in a session of its own, with those of Popen's methods that tests use."""

    def __init__(self, arguments, folder, environment, files, ignored_signals=()):
        """`files` maps each of the process's file descriptors to one of ours."""
        self._connection = socket.socket(socket.AF_UNIX)
        self._connection.connect(json.loads(environment[SERVER_VARIABLE])["socket"])
        request = {"arguments": arguments, "folder": str(folder), "environment": environment}
        request |= {"client": os.getpid(), "files": list(files)}
        request |= {"ignored_signals": list(ignored_signals)}
        socket.send_fds(self._connection, [b"."], list(files.values()))
        self._connection.sendall(json.dumps(request).encode() + b"\n")
        self.pid, self.returncode = self._read_number(), None

    def _read_number(self):
        answer = self._connection.recv(16, socket.MSG_WAITALL)
        assert answer, "the fork server has failed; pytest's --cold-starts does without it"
        return int(answer)

    def poll(self, seconds=0):
        if self.returncode is None and select.select([self._connection], [], [], seconds)[0]:
            self.returncode = self._read_number()
            self._connection.close()
        return self.returncode

    def wait(self, seconds=None):
        if self.poll(seconds) is None:
            raise TimeoutError(f"process {self.pid} did not end within {seconds} s")
        return self.returncode

    def send_signal(self, number, to_its_group=False):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                (os.killpg if to_its_group else os.kill)(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def hand_over():
    """Lets a forked process do this one's work, passes signals on to it, and ends as it does."""
    if not can_fork(sys.executable, sys.orig_argv[1:], os.environ):
        return
    files = {}
    for number in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        with contextlib.suppress(OSError):
            if os.get_inheritable(number):
                files[number] = number
    passed_on = [getattr(signal, f"SIG{name}") for name in ("INT", "TERM", "USR1", "USR2", "CONT")]
    ignored = [number for number in passed_on if signal.getsignal(number) == signal.SIG_IGN]
    signal.pthread_sigmask(signal.SIG_BLOCK, passed_on)
    forked = Forked(sys.orig_argv[1:], os.getcwd(), dict(os.environ), files, ignored)  # noqa: PTH109
    # A terminal or Slurm sends these to all of a job's processes, but cannot see the forked ones.
    for_all = (signal.SIGINT, signal.SIGTERM, signal.SIGCONT)
    for number in passed_on:
        signal.signal(number, lambda number, _: forked.send_signal(number, number in for_all))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, passed_on)
    if (code := forked.wait()) < 0:
        if -code in passed_on:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)
