"""An exported fine-tune answers inputs here, for its test split and for `manyt5 generate`."""

from collections.abc import Sequence
from pathlib import Path

import transformers

from manyt5.finetuning.encoding import PairEncoder
from manyt5.finetuning.generation import generate_answers
from manyt5.finetuning.stock_model import load_stock, load_tokenizer
from manyt5.finetuning.text_scores import text_scores_and_items
from manyt5.settings.finetuning import TuningSettings
from manyt5.sources.tasks import Task, task_pairs
from manyt5.stages.scoring.evaluation_task import ANSWERS_KEY, ITEMS_KEY, Scores, TaskData

_ID_KEYS = ("decoder_start_token_id", "forced_bos_token_id", "eos_token_id", "pad_token_id")


class ExportedFinetune:
    def __init__(self, folder: Path, settings: TuningSettings) -> None:
        self._stock = load_stock(folder).eval()
        self.is_causal = not self._stock.config.is_encoder_decoder
        self.encoder = PairEncoder(load_tokenizer(folder), self.is_causal, settings, "text")
        # The user may have added sampling or penalties, which would change the scores.
        ids = {key: getattr(self._stock.generation_config, key) for key in _ID_KEYS}
        self._stock.generation_config = transformers.GenerationConfig(**ids)

    def answers(self, texts: Sequence[str], most_tokens: int | None = None) -> list[str]:
        most_tokens = most_tokens or self.encoder.settings.target_length
        return generate_answers(self.encoder.inputs(texts), self._stock, self.encoder, most_tokens)


def score_test(data: TaskData) -> Scores:
    task = Task.model_validate(data.details["task"])
    model = ExportedFinetune(data.path, TuningSettings.model_validate(data.details["settings"]))
    inputs, targets = zip(*task_pairs(task, task.test, model.is_causal), strict=True)
    answers = model.answers(inputs)
    scores, items = text_scores_and_items(targets, answers)
    return {
        **scores,
        "inputs_truncated": model.encoder.counts["inputs_truncated"],
        ITEMS_KEY: items,
        ANSWERS_KEY: list(zip(inputs, targets, answers, strict=True)),
    }
