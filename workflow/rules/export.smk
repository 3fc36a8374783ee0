rule export:
    """Write a stock Hugging Face T5, and prove that it gives the trained model's logits."""
    input:
        pending=CAMPAIGN.upstream("export"),
    output:
        manifest=RESULTS / "models/{model}/hf/manifest.json",
    log:
        CAMPAIGN.latest_log("export", "{model}"),
    threads: CAMPAIGN.threads("export")
    resources:
        **CAMPAIGN.resources("export"),
    params:
        command=CAMPAIGN.command("export"),
        contract=CAMPAIGN.contract("export"),
    shell:
        "{params.command}"
