"""The README of an exported model."""

import html
import json
import re
from collections.abc import Mapping

from manyt5 import __version__
from manyt5.campaign.records import Record
from manyt5.campaign.runs import Run, raw_tokens_per_step
from manyt5.campaign.settings import RecipeSettings

USAGE = """\
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForSeq2SeqLM.from_pretrained(folder)
inputs = tokenizer("Put <extra_id_0> where words are missing.", return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=8)[0]))"""


def _as_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|#!])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def _objective_text(settings: RecipeSettings) -> str:
    parts = []
    for part, share in zip(settings.objective, settings.objectives.shares, strict=True):
        density = part.noise_density or settings.noise_density
        span = part.mean_span_length or settings.mean_span_length
        text = f"span corruption of {density:.0%} of the tokens, {span:g} to a span"
        text = "prefix language modelling" if part.kind == "prefix_lm" else text
        parts.append(text if share == 1 else f"{text} ({share:.0%} of the examples)")
    return "; ".join(parts)


def model_card(
    name: str,
    language_names: Mapping[str, str],
    training: Record,
    settings: RecipeSettings,
    step: int,
    validation_loss: float | None,
) -> str:
    run, shape = Run.model_validate(training.settled["run"]), settings.model
    tokens_read = step * raw_tokens_per_step(settings)
    languages = "\n".join(
        f"| {_as_text(language_names.get(code, code))} (`{code}`) | {run.shares[code]:.2%} | "
        f"{tokens:,} | {tokens_read * run.shares[code] / tokens:,.2f} |"
        for code, tokens in training.settled["text_tokens"].items()
    )
    facts = {
        "Weights": f"{shape.parameters(run.vocab_size):,}",
        "Shape": ", ".join(f"`{key}` {value}" for key, value in vars(shape).items()),
        "First weights": _as_text(settings.init_from or "random"),
        "Vocabulary": f"{run.vocab_size:,} SentencePiece unigram pieces, "
        + (
            f"from {_as_text(given)}"
            if (given := settings.given_tokenizer)
            else "with byte fallback"
        ),
        "Objective": _objective_text(settings),
        "Steps": f"{step:,} of {run.steps:,}, each of {run.sequences_per_step:,} sequences "
        f"of {settings.input_length} tokens",
        "Optimiser": f"{settings.optimiser} at a relative rate of {settings.learning_rate:g}, "
        f"on the {settings.schedule} schedule, in {run.precision}",
    }
    if validation_loss is not None:
        facts["Validation loss"] = f"{validation_loss:.3f} nats per target token"
    if training.manifest:
        hours, accelerator = training.manifest["device_hours"], training.manifest["accelerator"]
        facts["Compute"] = f"{hours:,.2f} device-hours ({accelerator})"
    table = "\n".join(f"| {key} | {value} |" for key, value in facts.items())
    codes = sorted({code.split("_")[0] for code in run.shares})
    return f"""\
---
library_name: transformers
language: {json.dumps([code for code in codes if re.fullmatch("[a-z]{2,3}", code)])}
tags: [t5, manyt5]
---

# {_as_text(name)}

A T5 model, pre-trained with manyt5 {__version__} to fill in hidden spans of text. Fine-tune it
before using it for anything else. It can repeat whatever its text holds, errors and bias included.

## Use

With `folder` set to this model's folder:

```python
{USAGE}
```

Pass `split_special_tokens=True` for raw text in which `</s>` or `<extra_id_0>` is only text.

## Text

| Language | Share | Tokens of text | Epochs |
|---|--:|--:|--:|
{languages}

## Training

| | |
|---|---|
{table}
"""
