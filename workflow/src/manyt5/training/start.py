"""Settles a run at its first start, and finds it again at every later one."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from manyt5.campaign.checkpoint_folders import CheckpointFolders
from manyt5.campaign.errors import UserError
from manyt5.campaign.files import write_atomically
from manyt5.campaign.layouts import kept_layout, layout_request, resolve_layout
from manyt5.campaign.paths import TOKENIZER_MODEL
from manyt5.campaign.pilots import read_pilot
from manyt5.campaign.records import Record, finished_manifest
from manyt5.campaign.runs import Run, resolve_run, workload
from manyt5.campaign.specs import TrainingSpec, TrainSpec
from manyt5.recipe.layout import Layout
from manyt5.training.first_weights import weight_scales


@dataclass(frozen=True)
class Start:
    run: Run
    layout: Layout
    stores: dict[str, tuple[Path, dict[str, Any]]]
    pieces: int
    first_sentinel: int
    weight_scales: dict[str, float] | None


def settle_run(spec: TrainSpec) -> Start:
    record, settings = spec.own_record(), spec.settings
    tokenizer_folder = spec.results.tokenizer(spec.model)
    tokenizer = finished_manifest(tokenizer_folder, spec.tokenizer_fingerprint)
    stores = {}
    for language, fingerprint in spec.token_fingerprints.items():
        folder = spec.results.tokens(spec.model, language)
        stores[language] = (folder, finished_manifest(folder, fingerprint))

    if not any(manifest["tokens_validation"] for _, manifest in stores.values()):
        raise UserError(f"no language of {spec.model} has two documents; give it more text")
    if record is None:
        text_tokens = {code: manifest["tokens_in_text"] for code, (_, manifest) in stores.items()}
        run = resolve_run(
            spec.settings,
            spec.hardware,
            tokenizer["vocab_size"],
            tokenizer["shares"],
            sum(text_tokens.values()),
        )
        settled = {
            "run": run.model_dump(),
            "text_tokens": text_tokens,
            "built_in_defaults": spec.built_in_defaults,
        }
        if spec.first_weights:
            settled["scales"] = weight_scales(spec.first_weights, settings.model, run.vocab_size)
        record = Record(identity=spec.identity, settled=settled)
        # The weights mean nothing without it, so it must outlive a purge of the other stages.
        model = (tokenizer_folder / TOKENIZER_MODEL).read_bytes()
        write_atomically(spec.folder / TOKENIZER_MODEL, model)
    steps_saved = max(CheckpointFolders(spec.folder).steps(), default=0)
    run = Run.model_validate(record.settled["run"]).extended_to(
        settings.extend_to_steps, steps_saved
    )
    work = workload(settings, run.vocab_size, run.precision)
    layout = kept_layout(settings, spec.hardware, record.settled) or resolve_layout(
        settings, spec.hardware, work, read_pilot(spec.pilot_folder)
    )
    keep_choices(record, spec, run, layout)
    pieces = tokenizer["pieces"]
    return Start(
        run, layout, stores, pieces, pieces - tokenizer["sentinels"], record.settled.get("scales")
    )


def keep_choices(record: Record, spec: TrainingSpec, run: Run, layout: Layout) -> None:
    record.settled["run"], record.settled["layout"] = run.model_dump(), asdict(layout)
    record.settled["layout_request"] = layout_request(spec.settings, spec.hardware)
    record.reopen(spec.folder)
