rule tokens:
    """The CPU stages: all that training needs."""
    input:
        stores=CAMPAIGN.pending_token_stores(),


rule models:
    """Every model, through its export."""
    input:
        exports=CAMPAIGN.pending_exports(),


# Most result paths are not declared outputs, so each one that is asked for becomes a rule.
for target, outputs in CAMPAIGN.path_targets().items():

    rule:
        name:
            target
        input:
            pending=outputs,
