rule shard:
    """Sample a language's corpus, and hold out its validation text."""
    input:
        pending=RULES.upstream("shard"),
    output:
        manifest=RESULTS.root / "text/{language}/manifest.json",
    log:
        RESULTS.latest_log("shard", "{language}"),
    threads: RULES.threads("shard")
    resources:
        **RULES.resources("shard"),
    params:
        command=RULES.command("shard"),
        contract=RULES.contract("shard"),
    shell:
        "{params.command}"
