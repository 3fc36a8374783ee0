"""The watchdog watches ranks from outside, where a hung collective cannot stop the watching."""

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

from manyt5.files.progress import say
from manyt5.worker.exits import GAVE_UP
from manyt5.worker.rank import STACK_SIGNAL

_POLL_SECONDS = 0.2
_SECONDS_PER_TRACE = 0.3
# Other nodes' watchdogs fire at about the same time, and the first exit ends the job.
_SECONDS_FOR_OTHER_NODES = 3.0


class HangError(Exception):
    pass


class RankProcess:
    """A rank process is this same program, started again as one rank.

    It writes to a pipe as it makes progress.
    """

    def __init__(self, environment: Mapping[str, str], arguments: Sequence[str] = ()) -> None:
        self.rank = int(environment["RANK"])
        self.pipe, write_end = os.pipe()
        command = [sys.executable, *sys.orig_argv[1:], *arguments, "--heartbeat", str(write_end)]
        self.process = subprocess.Popen(command, env=environment, pass_fds=[write_end])
        os.close(write_end)
        self.heard_at = time.monotonic()
        self.has_started = False

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.pipe)


def watch(
    ranks: Sequence[RankProcess], startup_timeout_seconds: float, hang_timeout_seconds: float
) -> RankProcess | None:
    """Waits until all ranks have succeeded, or gives the first that has not."""
    while running := [rank for rank in ranks if rank.process.poll() is None]:
        if any(rank.process.returncode for rank in ranks):
            break
        readable, _, _ = select.select([rank.pipe for rank in running], [], [], _POLL_SECONDS)
        for rank in running:
            if rank.pipe in readable and os.read(rank.pipe, 2**16):
                rank.heard_at, rank.has_started = time.monotonic(), True
            timeout = hang_timeout_seconds if rank.has_started else startup_timeout_seconds
            if time.monotonic() - rank.heard_at > timeout:
                _write_stack_traces(running)
                phase = "made no progress" if rank.has_started else "did not start"
                raise HangError(
                    f"a rank hung: it {phase} for {timeout:g} s; the log has the stack traces"
                )
        time.sleep(_POLL_SECONDS / 4)
    # A rank that was killed or gave up takes the others down, and not the other way round.
    failed = [rank for rank in ranks if rank.process.returncode]
    return min(
        failed,
        key=lambda rank: (rank.process.returncode >= 0, rank.process.returncode != GAVE_UP),
        default=None,
    )


def _write_stack_traces(ranks: Sequence[RankProcess]) -> None:
    for rank in ranks:
        say(f"watchdog: stack trace of rank {rank.rank}:")
        rank.process.send_signal(STACK_SIGNAL)
        rank.process.send_signal(signal.SIGCONT)
        time.sleep(_SECONDS_PER_TRACE)
    time.sleep(_SECONDS_FOR_OTHER_NODES)
