rule tokenize:
    """Turn as much of a language's text into ids as the model's run needs."""
    input:
        pending=RULES.upstream("tokenize"),
    output:
        manifest=RESULTS.root / "models/{model}/tokens/{language}/manifest.json",
    log:
        RESULTS.latest_log("tokenize", "{model}.{language}"),
    threads: RULES.threads("tokenize")
    resources:
        **RULES.resources("tokenize"),
    params:
        command=RULES.command("tokenize"),
        contract=RULES.contract("tokenize"),
    shell:
        "{params.command}"
