rule shard:
    """Sample a language's corpus, and hold out its validation text."""
    input:
        pending=CAMPAIGN.upstream("shard"),
    output:
        manifest=RESULTS / "text/{language}/manifest.json",
    log:
        CAMPAIGN.latest_log("shard", "{language}"),
    threads: CAMPAIGN.threads("shard")
    resources:
        **CAMPAIGN.resources("shard"),
    params:
        command=CAMPAIGN.command("shard"),
        contract=CAMPAIGN.contract("shard"),
    shell:
        "{params.command}"
