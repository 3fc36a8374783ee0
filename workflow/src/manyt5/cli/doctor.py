"""`manyt5 doctor`: checks in seconds what a campaign would otherwise find out in days."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from manyt5.campaign.site import Site
from manyt5.campaign.specs import Spec
from manyt5.reporting.forecast import Forecast
from manyt5.reporting.resources import limit_problems, resources_of
from manyt5.workflow import preflight
from manyt5.workflow.software import software_problems
from snakemake_executor_plugin_submitit import slurm


def doctor(forecast: Forecast) -> bool:
    """Prints each check. True if all pass."""
    site = forecast.site
    specs = forecast.graph.unfinished
    checks: dict[str, Callable[[], Iterable[str]]] = {}
    if site.scheduler == "slurm":
        checks["account"] = lambda: _account_problems(site)
        checks["partitions"] = lambda: _partition_problems(specs, forecast)
    checks["image" if site.container else "software"] = lambda: (
        list(preflight.container_problems(site)) or software_problems(site)
    )
    checks["corpus"] = lambda: preflight.corpus_problems(specs)
    checks["tasks and evaluation files"] = lambda: preflight.later_input_problems(specs, forecast)
    checks["space"] = lambda: preflight.space_problems(specs, forecast)
    is_healthy = True
    for name, check in checks.items():
        try:
            problems = list(check())
        except slurm.NoAnswerError as error:
            problems = [f"Slurm does not answer: {error}"]
        print(f"{'FAILED' if problems else 'ok':6}  {name}")
        for problem in problems:
            print(f"        - {problem}")
        is_healthy &= not problems
    return is_healthy


def _account_problems(site: Site) -> Iterator[str]:
    yield from preflight.account_problems(site)
    if site.account and site.account.lower() not in (accounts := slurm.own_accounts()):
        yield (
            f"you are not a user of the account {site.account}; yours are: "
            f"{', '.join(sorted(accounts)) or 'none'}"
        )


def _partition_problems(specs: Sequence[Spec], forecast: Forecast) -> Iterator[str]:
    """Lets Slurm judge the largest job of each rule, without running it."""
    yield from limit_problems(specs, forecast)
    site = forecast.site
    for rule in dict.fromkeys(spec.rule for spec in specs):
        asked = [resources_of(spec, forecast) for spec in specs if spec.rule == rule]
        largest = max(asked, key=lambda each: (each.nodes, each.mem_mb, each.runtime))
        options = {
            "partition": largest.slurm_partition,
            "nodes": largest.nodes,
            "ntasks-per-node": largest.tasks_per_node,
            "cpus-per-task": largest.cpus_per_task,
            "gpus-per-node": largest.gpus_per_node,
            "mem": f"{largest.mem_mb}M",
            "time": largest.runtime,
        }
        flags = site.sbatch_flags(options)
        try:
            slurm.ask("sbatch", "--test-only", *flags, "--wrap=true")
        except slurm.NoAnswerError as error:
            yield f"Slurm would not take {rule} ({' '.join(flags)}): {' '.join(str(error).split())}"
