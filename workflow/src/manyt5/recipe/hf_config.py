"""This module gives the configuration of a stock Hugging Face T5."""

from typing import Any

from manyt5.recipe.shapes import NORM_EPSILON, POSITION_BUCKETS, POSITION_MAX_DISTANCE, Shape
from manyt5.recipe.vocabulary import EOS_ID, PAD_ID

# This is the one name for a plain `tokenizer.json` that both transformers 4 and 5 load.
GENERIC_TOKENIZER = "PreTrainedTokenizerFast"
# T5Tokenizer builds a pipeline of its own, and would silently give other ids. It refuses a config
# with a key that names one of its own callables: `model` in transformers 5, and the other key in 4.
T5_TOKENIZER_REFUSAL = dict.fromkeys(
    ["model", "get_spm_processor"], "Load this with AutoTokenizer. T5Tokenizer would misread text."
)


def config_files(shape: Shape, vocab_size: int) -> dict[str, Any]:
    """Gives the content of `config.json` and `generation_config.json`.

    It is plain JSON, since T5Config in transformers 5 would turn the tying of weights back on.
    """
    ids = {"decoder_start_token_id": PAD_ID, "pad_token_id": PAD_ID, "eos_token_id": EOS_ID}
    config = {
        "architectures": ["T5ForConditionalGeneration"],
        "model_type": "t5",
        "is_encoder_decoder": True,
        "vocab_size": vocab_size,
        "d_model": shape.d_model,
        "d_ff": shape.d_ff,
        "d_kv": shape.d_kv,
        "num_heads": shape.heads,
        "num_layers": shape.encoder_layers,
        "num_decoder_layers": shape.decoder_layers,
        "relative_attention_num_buckets": POSITION_BUCKETS,
        "relative_attention_max_distance": POSITION_MAX_DISTANCE,
        "layer_norm_epsilon": NORM_EPSILON,
        "feed_forward_proj": shape.feed_forward,
        "tie_word_embeddings": shape.tied_output,
        # This dropout is for fine-tuning, whatever pre-training had.
        "dropout_rate": 0.1,
        **ids,
    }
    return {"config.json": config, "generation_config.json": ids}
