"""These checks prove that stock transformers reads an export as the model that was trained."""

from pathlib import Path
from typing import Any

import sentencepiece
import torch
import transformers
from torch import Tensor

from manyt5.export.converted import Logits
from manyt5.files.errors import UserError
from manyt5.finetuning.stock_model import load_stock, load_tokenizer
from manyt5.recipe.vocabulary import EOS_ID, UNKNOWN_ID, sentinel_piece
from manyt5.results.paths import TOKENIZER_MODEL

# This is relative to the largest logit. Rounding gives about 1e-6; a wrong or tied weight about 1.
_TOLERANCE = 1e-3
# These are longer than the position table's reach, so that every bucket is used.
_INPUT_LENGTH, _TARGET_LENGTH = 160, 140
_AWKWARD_TEXT = "Two  spaces,\na newline, می‌خواهم, 語, \U0001f469‍\U0001f52c and </s>."


def stock_logits(stock: Any, inputs: Tensor, targets: Tensor) -> Tensor:
    labels = {"labels": targets} if stock.config.is_encoder_decoder else {}
    logits: Tensor = stock(
        input_ids=inputs, attention_mask=torch.ones_like(inputs), **labels
    ).logits
    return logits


@torch.no_grad()
def verify_logits(folder: Path, trained: Logits) -> float:
    """Checks that the export gives the trained model's logits, and gives the largest difference."""
    stock = load_stock(folder).eval()
    generator = torch.Generator().manual_seed(0)
    positions = getattr(stock.config, "max_position_embeddings", None) or _INPUT_LENGTH
    inputs, targets = (
        torch.randint(stock.config.vocab_size, (2, min(length, positions)), generator=generator)
        for length in (_INPUT_LENGTH, _TARGET_LENGTH)
    )
    expected, found = trained(inputs, targets), stock_logits(stock, inputs, targets)
    difference = float((found - expected).abs().max())
    if not difference <= _TOLERANCE * float(expected.abs().max()):
        raise UserError(
            f"transformers {transformers.__version__} gives other logits for {folder} than the "
            f"trained model does (by up to {difference:.3g}), so it was not exported. The "
            "checkpoint is whole; try the transformers version in envs/."
        )
    return difference


def verify_tokenizer(folder: Path) -> None:
    stock = load_tokenizer(folder)
    original = sentencepiece.SentencePieceProcessor(model_file=str(folder / TOKENIZER_MODEL))
    text = _AWKWARD_TEXT
    if original.piece_to_id("<") == UNKNOWN_ID:
        # Such a tokenizer, like T5's own, cannot spell "</s>" in any other way than as EOS.
        text = text.replace("</s>", "")
    ids = stock(text, split_special_tokens=True)["input_ids"]
    vocab_size = original.vocab_size()
    if (
        len(stock) != vocab_size
        or stock(sentinel_piece(0))["input_ids"] != [vocab_size - 1, EOS_ID]
        or original.decode(ids) != original.decode(original.encode(text))
    ):
        raise UserError(
            f"transformers {transformers.__version__} reads the tokenizer in {folder} differently "
            "than SentencePiece does, so it was not exported; try the version in envs/"
        )
