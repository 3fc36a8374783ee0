"""This module converts a fine-tuned checkpoint to the form of its base model."""

import json
import shutil
from functools import partial
from pathlib import Path

from torch import Tensor

from manyt5.export.converted import Converted, write_documents
from manyt5.export.model_card import finetuned_card
from manyt5.export.verification import stock_logits
from manyt5.finetuning.generation import generation_ids
from manyt5.finetuning.stock_model import load_stock, load_tokenizer, set_weights
from manyt5.results.trainings import FinetuneRecord
from manyt5.stages.export import ExportSpec

# These are copied, since a tokenizer that transformers 5 has saved may not load in transformers 4.
_TOKENIZER_FILES = ["tokenizer*", "*.model", "vocab*", "merges.txt", "*tokens*.json", "*.jinja"]


def finetuned_model(
    spec: ExportSpec, training: FinetuneRecord, step: int, weights: dict[str, Tensor], draft: Path
) -> Converted:
    base = spec.base_folder or training.state.base_folder
    stock = load_stock(base).eval()
    set_weights(stock, weights)
    config = json.loads((base / "config.json").read_bytes())
    config |= {key: "float32" for key in ("dtype", "torch_dtype") if key in config}
    # transformers 5 says "tied" of every T5, and transformers 4 would believe it.
    config["tie_word_embeddings"] = (
        stock.get_output_embeddings().weight is stock.get_input_embeddings().weight
    )
    ids = generation_ids(stock.config, load_tokenizer(base))
    write_documents(draft, {"config.json": config, "generation_config.json": ids})
    for path in (path for pattern in _TOKENIZER_FILES for path in base.glob(pattern)):
        if path.is_file():
            shutil.copyfile(path, draft / path.name)
    named = {name: parameter.data for name, parameter in stock.named_parameters()}
    # Tied weights are saved once, and buffers too belong to the state.
    tied = dict(stock.named_parameters(remove_duplicate=False)).keys() - named.keys()
    state = {name: t.contiguous() for name, t in stock.state_dict().items() if name not in tied}
    return Converted(state, finetuned_card(spec, training, step), partial(stock_logits, stock))
