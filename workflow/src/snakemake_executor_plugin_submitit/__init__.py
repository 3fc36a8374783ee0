"""A Snakemake executor that submits shell lines through submitit, and attaches to them again.

A rule gives it a `Contract` as `params.contract`, and these resources: `runtime`, `mem_mb`,
`nodes`, `tasks_per_node`, `cpus_per_task`, `gpus_per_node`, `slurm_partition` and `slurm_account`.
The workflow may describe the jobs of other rules through `describe_other_jobs_with`.
"""

from snakemake_interface_executor_plugins.settings import CommonSettings

from snakemake_executor_plugin_submitit.contract import Contract
from snakemake_executor_plugin_submitit.executor import (
    Executor,
    ExecutorSettings,
    describe_other_jobs_with,
)

__all__ = [
    "Contract",
    "Executor",
    "ExecutorSettings",
    "common_settings",
    "describe_other_jobs_with",
]

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
)
