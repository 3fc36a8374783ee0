rule tokenize:
    """Turn as much of a language's text into ids as the model's run needs."""
    input:
        pending=CAMPAIGN.upstream("tokenize"),
    output:
        manifest=RESULTS / "models/{model}/tokens/{language}/manifest.json",
    log:
        CAMPAIGN.latest_log("tokenize", "{model}.{language}"),
    threads: CAMPAIGN.threads("tokenize")
    resources:
        **CAMPAIGN.resources("tokenize"),
    params:
        command=CAMPAIGN.command("tokenize"),
        contract=CAMPAIGN.contract("tokenize"),
    shell:
        "{params.command}"
