rule export:
    """Write a stock Hugging Face model, and prove that it gives the trained model's logits."""
    input:
        pending=RULES.upstream("export"),
    output:
        manifest=RESULTS.root / "models/{model}/hf/manifest.json",
    log:
        RESULTS.latest_log("export", "{model}"),
    threads: RULES.threads("export")
    resources:
        **RULES.resources("export"),
    params:
        command=RULES.command("export"),
        contract=RULES.contract("export"),
    shell:
        "{params.command}"
