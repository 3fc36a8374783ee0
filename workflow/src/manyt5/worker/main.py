"""Every job starts here, as `python -m manyt5.worker SPEC`."""

import argparse
import os
import signal
import site
from functools import partial
from pathlib import Path


def main() -> int:
    # Slurm may send the time-limit signal to every process of a job, long before it can be used.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    parser = argparse.ArgumentParser(prog="manyt5.worker", description=__doc__)
    parser.add_argument("spec", type=Path)
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--overlay", help="a folder with the packages that the container lacks")
    parser.add_argument("--heartbeat", type=int, help="run one rank, which reports on this pipe")
    arguments = parser.parse_args()
    if arguments.overlay:
        site.addsitedir(arguments.overlay)
    # Work is divided between processes; numpy's own threads would only compete with them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    from manyt5.files.progress import tolerate_any_locale
    from manyt5.stages.registry import read_spec
    from manyt5.stages.spec import CpuSpec, RankSpec
    from manyt5.worker.cpu_job import run_cpu_stage
    from manyt5.worker.exits import exit_code_of
    from manyt5.worker.rank import run_rank
    from manyt5.worker.supervisor import supervise

    tolerate_any_locale()
    spec = read_spec(arguments.spec)
    if isinstance(spec, CpuSpec):
        return exit_code_of(spec, partial(run_cpu_stage, spec, arguments.cores))
    assert isinstance(spec, RankSpec)
    if arguments.heartbeat is None:
        return exit_code_of(spec, partial(supervise, spec))
    code = exit_code_of(spec, partial(run_rank, spec, arguments.heartbeat))
    # An orderly exit would wait for the other ranks, which may be dead.
    os._exit(code)
