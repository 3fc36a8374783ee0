rule ner:
    """Fine-tune a model to find a language's named entities, and score it."""
    input:
        pending=RULES.upstream("ner"),
    output:
        manifest=RESULTS.root / "models/{model}/ner/{language}/manifest.json",
    log:
        RESULTS.latest_log("ner", "{model}.{language}"),
    threads: RULES.threads("ner")
    resources:
        **RULES.resources("ner"),
    params:
        command=RULES.command("ner"),
        contract=RULES.contract("ner"),
    shell:
        "{params.command}"
