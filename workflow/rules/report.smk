rule report:
    """One page about the whole campaign."""
    input:
        pending=CAMPAIGN.report.inputs,
    output:
        page=RESULTS.report,
    log:
        CAMPAIGN.report.log,
    localrule: True
    params:
        command=CAMPAIGN.report.command,
    shell:
        "{params.command}"
