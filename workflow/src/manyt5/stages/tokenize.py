"""The tokenize stage makes the token store of one language for one model."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal

from manyt5.campaign.runs import raw_tokens_per_step, stated_steps
from manyt5.forecast.resources import Needs, cores_for, most_cores
from manyt5.results.records import Manifest
from manyt5.stages.shard import ShardStage
from manyt5.stages.spec import CpuSpec
from manyt5.stages.stage import Stage
from manyt5.stages.tokenizer import TokenizerStage

if TYPE_CHECKING:
    from manyt5.stages.graph import Graph

# This rate is the one in docs/data.md, rounded up.
_SECONDS_PER_MB = 0.15
_GIB_PER_WORKER = 1.0


class StoredTokens(Manifest):
    """This is the part of the manifest that a reader of the token store needs."""

    tokens_train: int
    tokens_validation: int
    dtype: str
    tokens_per_file: int
    window_tokens: int


class TokenizeManifest(StoredTokens):
    all_text_read: bool
    # This is counted if all the text was read, and scaled up from the part that was if not.
    tokens_in_text: int
    characters_read: int
    # These two are the spec's, and say for which runs the store is long enough.
    run_tokens: int | None
    raw_length: int


class TokenizeSpec(CpuSpec):
    folder_pattern = "models/{model}/tokens/{language}"
    manifest_type = TokenizeManifest
    work = "manyt5.data.tokenizing:tokenize"

    rule: Literal["tokenize"] = "tokenize"
    model: str
    language: str
    text_fingerprint: str
    tokenizer_fingerprint: str
    raw_length: int
    # This counts the tokens that the run reads in all its languages. None means all the text.
    run_tokens: int | None

    def is_met_by(self, manifest: TokenizeManifest) -> bool:
        """Tells whether the store is long enough. One made for a shorter run must be extended."""
        if manifest.all_text_read:
            return True
        if self.run_tokens is None or self.raw_length > manifest.raw_length:
            return False
        return self.run_tokens <= (manifest.run_tokens or 0)


class TokenizeStage(Stage[TokenizeSpec, TokenizeManifest]):
    """Turn as much of a language's text into ids as the model's run needs."""

    spec_type = TokenizeSpec

    def __init__(self, graph: Graph, model: str, language: str) -> None:
        campaign, settings = graph.campaign, graph.campaign.models[model].settings
        self.shard, tokenizer = graph.get(ShardStage, language), graph.get(TokenizerStage, model)
        steps = stated_steps(settings)
        steps = steps and max(steps, campaign.extended_steps(model))
        inputs: dict[str, Any] = {
            "text_fingerprint": self.shard.spec.fingerprint,
            "tokenizer_fingerprint": tokenizer.spec.fingerprint,
        }
        spec = TokenizeSpec(
            results_root=campaign.results.root,
            identity=inputs,
            model=model,
            language=language,
            raw_length=settings.objectives.raw_length,
            run_tokens=steps and steps * raw_tokens_per_step(settings),
            **inputs,
        )
        super().__init__(graph, spec, [self.shard, tokenizer])

    def needs(self) -> Needs:
        model, language = self.graph.models[self.spec.model].train.forecast, self.spec.language
        tokens = model.tokens_stored(language)
        text_bytes = self.shard.text.sample_bytes * tokens / model.text_tokens[language].value
        seconds = text_bytes * _SECONDS_PER_MB / 1e6
        cores = cores_for(seconds, most_cores(self.site))
        return Needs(
            cores=cores,
            memory_gib=1 + cores * _GIB_PER_WORKER,
            core_seconds=seconds,
            disk_bytes=tokens * (2 if model.run.vocab_size <= 2**16 else 4),
            files=math.ceil(tokens / 2**30) + 5,
            is_divisible=True,
        )
