"""A stock model is one of transformers' own, loaded from a folder and fitted to the engine."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from manyt5.files.errors import UserError

_PREFIX = "stock."


def _load(kind: Any, folder: Path, **options: Any) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return kind.from_pretrained(folder.resolve(), trust_remote_code=False, **options)
    except MemoryError:
        raise
    except Exception as error:  # Each library under transformers has its own errors.
        cause = " ".join(str(error).split())[:300]
        raise UserError(
            f"transformers cannot load the model in {folder} ({cause}); "
            "it must hold a config.json, weights and a tokenizer, and need no remote code"
        ) from None


def load_config(folder: Path) -> Any:
    return _load(transformers.AutoConfig, folder)


def load_tokenizer(folder: Path) -> Any:
    return _load(transformers.AutoTokenizer, folder)


def load_stock(
    folder: Path, dtype: torch.dtype = torch.float32, dropout: float | None = None
) -> Any:
    config = load_config(folder)
    for key, value in config.to_dict().items() if dropout is not None else ():
        if ("dropout" in key or "pdrop" in key) and isinstance(value, float):
            setattr(config, key, dropout)
    kind: Any = transformers.AutoModelForCausalLM
    if config.is_encoder_decoder:
        kind = transformers.AutoModelForSeq2SeqLM
    stock, report = _load(kind, folder, config=config, dtype=dtype, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{folder} lacks {missing[0]}, which would be random; fetch it again")
    return stock


def set_weights(stock: nn.Module, checkpoint: Mapping[str, Tensor]) -> None:
    for name, parameter in stock.named_parameters():
        parameter.data.copy_(checkpoint[_PREFIX + name])


class StockModel(nn.Module):
    def __init__(self, stock: Any, activation_checkpointing: bool = False) -> None:
        super().__init__()
        self.stock = stock
        if activation_checkpointing:
            stock.gradient_checkpointing_enable({"use_reentrant": False})

    def forward(self, inputs: Tensor, targets: Tensor, input_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the summed loss, and each target token's cross-entropy.

        For a causal model, each target stands under the input that it follows.
        """
        options = {"input_ids": inputs, "attention_mask": input_mask.long(), "use_cache": False}
        if self.stock.config.is_encoder_decoder:
            options["decoder_input_ids"] = self.stock.prepare_decoder_input_ids_from_labels(targets)
        # transformers' own loss would be a mean, and in bf16.
        logits = self.stock(**options).logits.float()
        losses = functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
        return losses.sum(), losses.detach().view_as(targets)
