"""Answers are scored with chrF from sacreBLEU, and ROUGE from Google's rouge-score."""

import unicodedata
from collections.abc import Sequence
from statistics import fmean

from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics import CHRF

from manyt5.recipe.scripts import is_unspaced

_ROUGES = ["rouge1", "rouge2", "rougeL"]


class _AnyScript:
    """This tokenizer lets ROUGE score text in any script.

    rouge-score's own tokenizer drops all but a to z and digits. On those, this one equals it.
    """

    def tokenize(self, text: str) -> list[str]:
        def spaced(character: str) -> str:
            if unicodedata.category(character)[0] not in "LMN":
                return " "
            return f" {character} " if is_unspaced(character) else character

        return "".join(map(spaced, text.lower())).split()


def text_scores(references: Sequence[str], answers: Sequence[str]) -> dict[str, float]:
    """Gives chrF, ROUGE and the share of exact matches.

    Each is on its library's scale: chrF goes up to 100, and ROUGE's F-measure up to 1.
    """
    scorer = RougeScorer(_ROUGES, tokenizer=_AnyScript())
    pairs = list(zip(references, answers, strict=True))
    rouges = [scorer.score(*pair) for pair in pairs]
    return {
        "chrf": CHRF().corpus_score(list(answers), [list(references)]).score,
        **{kind: fmean(each[kind].fmeasure for each in rouges) for kind in _ROUGES},
        "exact_match": fmean(one.strip() == other.strip() for one, other in pairs),
        "examples": len(pairs),
    }
