rule train:
    """Pre-train a model. Its checkpoints are not outputs, so Snakemake never deletes them."""
    input:
        pending=CAMPAIGN.upstream("train"),
    output:
        manifest=RESULTS / "models/{model}/train/manifest.json",
    log:
        CAMPAIGN.latest_log("train", "{model}"),
    threads: CAMPAIGN.threads("train")
    resources:
        **CAMPAIGN.resources("train"),
    params:
        command=CAMPAIGN.command("train"),
        contract=CAMPAIGN.contract("train"),
    shell:
        "{params.command}"
