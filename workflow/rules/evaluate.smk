rule evaluate:
    """Score a model, and put all its scores in scores.json and in its card."""
    input:
        pending=RULES.upstream("evaluate"),
    output:
        manifest=RESULTS.root / "models/{model}/evaluation/manifest.json",
    log:
        RESULTS.latest_log("evaluate", "{model}"),
    threads: RULES.threads("evaluate")
    resources:
        **RULES.resources("evaluate"),
    params:
        command=RULES.command("evaluate"),
        contract=RULES.contract("evaluate"),
    shell:
        "{params.command}"
