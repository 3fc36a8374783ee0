# What the Snakemake workflow catalog says about running manyt5.
usage:
  mandatory-flags:
    desc: >-
      Install manyt5 and make a campaign with `manyt5 init`, or work in a clone. Then name the
      profile that describes your machine: profiles/local, profiles/slurm or profiles/lumi.
    flags: --profile profiles/local
  # Snakemake deploys nothing: the profile's site.yaml names the Python or container of the jobs.
  software-stack-deployment:
    conda: false
    apptainer: false
    apptainer+conda: false
  # A run writes a report of its own, in place of `snakemake --report`.
  report: false
