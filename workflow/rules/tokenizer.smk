rule tokenizer:
    """Train a model's SentencePiece tokenizer."""
    input:
        pending=CAMPAIGN.upstream("tokenizer"),
    output:
        manifest=RESULTS / "models/{model}/tokenizer/manifest.json",
    log:
        CAMPAIGN.latest_log("tokenizer", "{model}"),
    threads: CAMPAIGN.threads("tokenizer")
    resources:
        **CAMPAIGN.resources("tokenizer"),
    params:
        command=CAMPAIGN.command("tokenizer"),
        contract=CAMPAIGN.contract("tokenizer"),
    shell:
        "{params.command}"
