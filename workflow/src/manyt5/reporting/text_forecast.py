"""How much text a language has, from the best source at hand."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from manyt5.campaign.records import Record
from manyt5.campaign.specs import ShardSpec
from manyt5.recipe.scripts import script_of
from manyt5.reporting.figures import Figure

# HPLT's compressed files hold about 2.5 bytes of text for each stored byte.
_TEXT_BYTES_PER_STORED_BYTE = {
    ".txt": 1.0,
    ".text": 1.0,
    ".arrow": 1.0,
    ".jsonl": 0.7,
    ".json": 0.7,
}
_TEXT_BYTES_PER_COMPRESSED_BYTE = 2.5


@dataclass(frozen=True)
class TextForecast:
    corpus_characters: Figure
    sample_characters: float
    stored_bytes: float
    bytes_per_character: float
    assumed_characters_per_token: float

    @property
    def sample_bytes(self) -> float:
        return self.sample_characters * self.bytes_per_character


def forecast_text(spec: ShardSpec) -> TextForecast:
    bytes_per_character, characters_per_token = script_of(spec.language)
    files = spec.corpus.files_for("train")
    text_bytes = sum(
        file.stored_bytes
        * _TEXT_BYTES_PER_STORED_BYTE.get(
            PurePosixPath(file.name).suffix, _TEXT_BYTES_PER_COMPRESSED_BYTE
        )
        for file in files
    )
    from_files, stated = text_bytes / bytes_per_character, spec.stated_characters
    record = Record.read(spec.folder)
    manifest = record.manifest if record and record.identity == spec.identity else None
    if manifest:
        corpus = Figure(manifest["characters_in_corpus"], "measured")
    elif stated and (not files or from_files / 2 < stated < from_files * 2):
        corpus = Figure(stated, "given")
    else:
        corpus = Figure(max(1, from_files) if files else spec.settings.sample_characters, "assumed")
    sample = min(corpus.value, spec.settings.sample_characters)
    return TextForecast(
        corpus_characters=corpus,
        sample_characters=manifest["characters_train"] if manifest else sample,
        stored_bytes=sum(file.stored_bytes for file in files)
        or corpus.value * bytes_per_character / _TEXT_BYTES_PER_COMPRESSED_BYTE,
        bytes_per_character=bytes_per_character,
        assumed_characters_per_token=characters_per_token,
    )
