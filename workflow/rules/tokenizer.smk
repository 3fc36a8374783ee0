rule tokenizer:
    """Train a model's SentencePiece tokenizer."""
    input:
        pending=RULES.upstream("tokenizer"),
    output:
        manifest=RESULTS.root / "models/{model}/tokenizer/manifest.json",
    log:
        RESULTS.latest_log("tokenizer", "{model}"),
    threads: RULES.threads("tokenizer")
    resources:
        **RULES.resources("tokenizer"),
    params:
        command=RULES.command("tokenizer"),
        contract=RULES.contract("tokenizer"),
    shell:
        "{params.command}"
