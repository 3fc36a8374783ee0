# yaml-language-server: $schema=../../config/schemas/site.schema.json
# Any Slurm cluster: fill in its facts. docs/settings.md lists every key, and profiles/lumi is a
# complete example. `site` in the config overrides any key.
scheduler: slurm

# null takes $SBATCH_ACCOUNT, or else your default account.
account: null
# null takes the cluster's default partition.
cpu_partition: null
gpu_partition: null
# Limits by partition name; `default` stands for the default partition.
partitions:
  default: {max_minutes: 1440}
cpu_job_max_cores: 16

accelerator: cuda
devices_per_node: 4
cores_per_device: 4
device_memory_gib: 40
host_memory_gib_per_device: 32

# With no container, jobs run in the Python that runs Snakemake, which then needs envs/cuda.txt.
container: null
modules: []
environment: {}
