rule train:
    """Pre-train a model. Its checkpoints are not outputs, so Snakemake never deletes them."""
    input:
        pending=RULES.upstream("train"),
    output:
        manifest=RESULTS.root / "models/{model}/train/manifest.json",
    log:
        RESULTS.latest_log("train", "{model}"),
    wildcard_constraints:
        model=RULES.pattern("model", "train"),
    threads: RULES.threads("train")
    resources:
        **RULES.resources("train"),
    params:
        command=RULES.command("train"),
        contract=RULES.contract("train"),
    shell:
        "{params.command}"
