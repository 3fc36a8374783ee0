rule fetch:
    """Download a model from the Hugging Face Hub, so that no job needs a network."""
    input:
        pending=RULES.upstream("fetch"),
    output:
        manifest=RESULTS.root / "pretrained/{model}/manifest.json",
    log:
        RESULTS.latest_log("fetch", "{model}"),
    localrule: True
    params:
        command=RULES.command("fetch"),
    shell:
        "{params.command}"
