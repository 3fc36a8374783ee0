"""The settings of a language's text and of a model, with their built-in defaults."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from manyt5.campaign.errors import suggestion
from manyt5.campaign.values import (
    Auto,
    Count,
    Listed,
    Lowercase,
    Maybe,
    Positive,
    Real,
    Strict,
    Switch,
    Whole,
)
from manyt5.recipe.shapes import NAMED_SHAPES, Shape
from manyt5.recipe.spans import SpanLengths, span_lengths

ALTERNATIVES = (("sequences_per_step", "tokens_per_step"), ("steps", "train_tokens", "epochs"))
_COUNT = TypeAdapter[int](Count)


def _inline_mapping(value: Any) -> Any:
    """A table cell holds a mapping as text, such as `{alpha: 0.3}`."""
    if not (isinstance(value, str) and value.lstrip().startswith("{")):
        return value
    try:
        return yaml.load(value, yaml.BaseLoader)
    except yaml.YAMLError:
        raise ValueError(f"{value!r} is not a mapping like {{key: value, key: value}}") from None


def _shape(value: Any) -> Shape:
    value = _inline_mapping(value)
    if isinstance(value, Shape):
        return value
    if not isinstance(value, Mapping):
        name = str(value).lower()
        if name not in NAMED_SHAPES:
            raise ValueError(f"{value!r} is not a model size; {suggestion(name, NAMED_SHAPES)}")
        return NAMED_SHAPES[name]
    keys = [field.name for field in fields(Shape)]
    if set(value) != set(keys):
        odd_keys = ", ".join(sorted(set(value) ^ set(keys)))
        raise ValueError(f"a shape has exactly the keys {', '.join(keys)}; check {odd_keys}")
    try:
        return Shape(**{key: _COUNT.validate_python(value[key]) for key in keys})
    except ValidationError:
        raise ValueError(f"the sizes in {dict(value)} must be positive whole numbers") from None


class TextSettings(Strict):
    """What shapes a language's shards. No model has a say in these."""

    sample_characters: Count = 500 * 10**9
    text_field: str = "text"
    quality_bins: Listed[Whole] = Field(default=[])
    validation_share: Annotated[Positive, Field(le=0.5)] = 0.01
    validation_characters: Count = 5 * 10**6
    max_record_mb: Positive = 16.0
    max_malformed_share: Annotated[Real, Field(le=1)] = 0.01


class Sampling(Strict):
    alpha: Annotated[Real, Field(le=1)] = 0.3


class RecipeSettings(Strict):
    """What decides a model's weights, and so cannot change under a started training."""

    model: Annotated[Shape, BeforeValidator(_shape)] = NAMED_SHAPES["base"]
    vocab_size: Count = 32_768
    tokenizer_sample_characters: Count = 200 * 10**6
    sampling: Annotated[Sampling, BeforeValidator(_inline_mapping)] = Sampling()
    input_length: Annotated[Count, Field(ge=8)] = 512
    noise_density: Annotated[Positive, Field(lt=1)] = 0.15
    mean_span_length: Annotated[Positive, Field(gt=1)] = 3.0
    sequences_per_step: Maybe[Count] = 5_760
    tokens_per_step: Maybe[Count] = None
    steps: Maybe[Count] = 31_250
    train_tokens: Maybe[Count] = None
    epochs: Maybe[Positive] = None
    max_epochs: Maybe[Positive] = None
    learning_rate: Positive = 0.02
    warmup_steps: Auto[Whole] = None
    weight_decay: Real = 0.0
    gradient_clip: Real = 1.0
    z_loss: Real = 1e-4
    precision: Auto[Annotated[Literal["fp32", "bf16"], Lowercase]] = None

    @model_validator(mode="after")
    def _refuse_clashing_alternatives(self) -> Self:
        for group in ALTERNATIVES:
            given = [name for name in group if name in self.model_fields_set]
            chosen = [name for name in given if getattr(self, name) is not None]
            if len(chosen) > 1:
                raise ValueError(f"{' and '.join(chosen)} are alternatives; keep one of them")
        return self

    @property
    def spans(self) -> SpanLengths:
        return span_lengths(self.input_length, self.noise_density, self.mean_span_length)


class ModelSettings(RecipeSettings):
    """The recipe, and how it is carried out. The latter may change at any time."""

    nodes: Count = 1
    sequences_per_device: Auto[Count] = None
    zero_stage: Auto[Annotated[Whole, Field(ge=1, le=3)]] = None
    offload: Auto[Switch] = None
    activation_checkpointing: Auto[Switch] = None
    log_every_steps: Count = 10
    validate_every_steps: Count = 1_000
    validation_sequences: Count = 2_048
    checkpoint_every_steps: Maybe[Count] = None
    checkpoint_every_minutes: Maybe[Positive] = 30.0
    keep_checkpoints: Annotated[Count, Field(ge=2)] = 3
    milestone_steps: Listed[Count] = Field(default=[])
    tokens_per_second_per_device: Maybe[Positive] = None


class Defaults(ModelSettings, TextSettings):
    """The config's `defaults`, and the settings that a row of the table may override."""


def overlay(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """`upper` over `lower`, where choosing one alternative unsets the others."""
    merged = {**lower, **upper}
    for group in ALTERNATIVES:
        if any(upper.get(name) is not None for name in group):
            merged.update({name: upper.get(name) for name in group})
        else:
            merged.update({name: lower[name] for name in group if name in lower})
    return merged


_Settings = TypeVar("_Settings", bound=Strict)


def settle(kind: type[_Settings], *layers: Mapping[str, Any]) -> _Settings:
    """Settings of one kind, from its built-in defaults and then each of the layers."""
    merged = dict(kind())
    for layer in layers:
        merged = overlay(merged, {key: layer[key] for key in layer if key in kind.model_fields})
    return kind.model_validate(merged)
