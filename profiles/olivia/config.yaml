# Sends every job to Slurm. site.yaml beside this file describes the cluster.
executor: submitit
# The executor waits for room under Slurm's own submit limits.
jobs: 10000
# Snakemake's own guesses at these would wait for the inputs to exist.
default-resources:
  mem_mb: 1024
  disk_mb: 0
# How long an output may take to appear on the login node.
latency-wait: 60
# A failed language does not stop the others.
keep-going: true
# manyt5 has its own lock, which a killed controller cannot leave behind.
nolock: true
# Every job checks its own record, so running one again is always safe.
rerun-incomplete: true
# The default scheduler would start a solver for every choice of jobs.
scheduler: greedy
