"""The sizes of T5 1.1 and their weight counts."""

from dataclasses import dataclass

POSITION_BUCKETS = 32
POSITION_MAX_DISTANCE = 128
NORM_EPSILON = 1e-6


@dataclass(frozen=True)
class Shape:
    d_model: int
    d_ff: int
    heads: int
    d_kv: int
    encoder_layers: int
    decoder_layers: int

    @property
    def d_attention(self) -> int:
        return self.heads * self.d_kv

    def parameters(self, vocab_size: int) -> int:
        attention = 4 * self.d_model * self.d_attention + self.d_model
        feed_forward = 3 * self.d_model * self.d_ff + self.d_model
        per_stack = POSITION_BUCKETS * self.heads + self.d_model
        return (
            2 * vocab_size * self.d_model
            + self.encoder_layers * (attention + feed_forward)
            + self.decoder_layers * (2 * attention + feed_forward)
            + 2 * per_stack
        )


NAMED_SHAPES = {
    "tiny": Shape(128, 256, 4, 32, 2, 2),
    "small": Shape(512, 1024, 6, 64, 8, 8),
    "base": Shape(768, 2048, 12, 64, 12, 12),
    "large": Shape(1024, 2816, 16, 64, 24, 24),
    "xl": Shape(2048, 5120, 32, 64, 24, 24),
    "xxl": Shape(4096, 10240, 64, 64, 24, 24),
}
