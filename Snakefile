from snakemake.utils import min_version

from manyt5.campaign.assets import workflow_file

min_version("9.27")


include: workflow_file()


# Snakemake drops a default target that is set in an included file, so it stands here.
rule all:
    default_target: True
    input:
        everything=TARGETS.all,
