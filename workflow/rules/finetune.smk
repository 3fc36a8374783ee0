rule finetune:
    """Fine-tune a model on the user's tasks, and score its answers."""
    input:
        pending=RULES.upstream("finetune"),
    output:
        manifest=RESULTS.root / "models/{model}/train/manifest.json",
    log:
        RESULTS.latest_log("finetune", "{model}"),
    wildcard_constraints:
        model=RULES.pattern("model", "finetune"),
    threads: RULES.threads("finetune")
    resources:
        **RULES.resources("finetune"),
    params:
        command=RULES.command("finetune"),
        contract=RULES.contract("finetune"),
    shell:
        "{params.command}"
