"""Settles a run at its first start, and finds it again at every later one."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from manyt5.campaign.errors import UserError
from manyt5.campaign.files import write_atomically
from manyt5.campaign.paths import TOKENIZER_MODEL
from manyt5.campaign.records import Record, finished_manifest
from manyt5.campaign.runs import Run, layout_request, resolve_run, started_layout
from manyt5.campaign.specs import TrainSpec
from manyt5.recipe.layout import Layout


@dataclass(frozen=True)
class Start:
    run: Run
    layout: Layout
    stores: dict[str, tuple[Path, dict[str, Any]]]


def settle_run(spec: TrainSpec) -> Start:
    record = Record.read(spec.folder)
    if record and record.identity != spec.identity:
        raise UserError(
            f"{spec.folder} holds a training with other settings than this job's; "
            "run snakemake again, which names them"
        )
    tokenizer_folder = spec.results.tokenizer(spec.model)
    tokenizer = finished_manifest(tokenizer_folder, spec.tokenizer_fingerprint)
    stores = {}
    for language, fingerprint in spec.token_fingerprints.items():
        folder = spec.results.tokens(spec.model, language)
        stores[language] = (folder, finished_manifest(folder, fingerprint))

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
        record = Record(identity=spec.identity, settled=settled)
        # The weights mean nothing without it, so it must outlive a purge of the other stages.
        model = (tokenizer_folder / TOKENIZER_MODEL).read_bytes()
        write_atomically(spec.folder / TOKENIZER_MODEL, model)
    layout = started_layout(spec.settings, spec.hardware, record.settled)
    record.settled["layout"] = asdict(layout)
    record.settled["layout_request"] = layout_request(spec.settings, spec.hardware)
    record.write(spec.folder)
    return Start(Run.model_validate(record.settled["run"]), layout, stores)
