"""`manyt5 generate`, with a real T5."""

import re
import shlex

from support.campaigns import MANYT5


def test_blanks_are_filled_in_each_line_of_the_input(campaign, from_hub):
    campaign.table("language\tmonolingual", "eng_Latn\tno", "nno_Latn\tyes")
    campaign.configure(top={"baselines": {"t5": str(from_hub("google-t5/t5-small"))}})
    lines = [
        "Paris is the capital ___ France.",
        "",
        "Thank <extra_id_0> very <mask> for your help.",
        "Thank you very",
    ]
    (campaign.folder / "lines").write_text("\n".join(lines))
    # A forked process would have imported its libraries already, and so would print none of theirs.
    output = campaign.spawn(
        "bash", "-c", f"env -u PYTHONPATH {shlex.join(MANYT5)} generate t5 <lines"
    ).finish()
    first, empty, second, continued = output.splitlines()
    assert ("of]" in first, empty) == (True, "")
    assert re.fullmatch(r"Thank \[.+\] very \[much\] for your help\.", second)
    assert continued.startswith("Thank you very [much")
    assert "has no weights" in campaign.manyt5("generate", "nno_Latn", "a", succeeds=False)
    assert "did you mean 't5'" in campaign.manyt5("generate", "t55", "a", succeeds=False)
