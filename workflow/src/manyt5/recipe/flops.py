"""This module counts the arithmetic that one training example costs."""

from manyt5.recipe.shapes import Shape


def training_flops(
    shape: Shape,
    vocab_size: int,
    input_length: int,
    target_length: int,
    input_keys: int | None = None,
) -> int:
    """Gives the FLOPs of one example's matrix products, forward and backward.

    Recomputation is not counted.
    """

    def attention(queries: int, keys: int) -> int:
        projections = 2 * (queries + keys) * shape.d_model * shape.d_attention
        return projections + 2 * queries * keys * shape.d_attention

    feed_forward = shape.feed_forward_weights
    unseen_keys = input_length - (input_keys or input_length)
    encoder_layer = attention(input_length, input_length) + input_length * (
        feed_forward - 2 * unseen_keys * shape.d_attention
    )
    decoder_layer = (
        attention(target_length, target_length)
        + attention(target_length, input_length)
        + target_length * feed_forward
    )
    multiply_adds = (
        shape.encoder_layers * encoder_layer
        + shape.decoder_layers * decoder_layer
        + target_length * shape.d_model * vocab_size
    )
    # A multiply-add is two operations, and the backward pass costs twice the forward one.
    return 6 * multiply_adds
