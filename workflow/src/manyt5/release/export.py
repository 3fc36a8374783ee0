"""The export stage: a checkpoint as a stock Hugging Face T5, with no remote code."""

import json
import shutil
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from manyt5.campaign.checkpoint_folders import CheckpointFolders
from manyt5.campaign.errors import UserError
from manyt5.campaign.files import write_atomically
from manyt5.campaign.paths import TOKENIZER_MODEL
from manyt5.campaign.records import Outcome, Record, fingerprint
from manyt5.campaign.settings import RecipeSettings, settle
from manyt5.campaign.specs import ExportSpec
from manyt5.model.t5 import T5
from manyt5.release.hf_config import config_files
from manyt5.release.hf_tokenizer import tokenizer_files
from manyt5.release.model_card import model_card
from manyt5.release.verification import verify_logits, verify_tokenizer
from manyt5.training.checkpoint_files import WEIGHT, fault_in, file_name


def export(spec: ExportSpec, cores: int) -> Outcome:
    torch.set_num_threads(cores)
    train_folder = spec.results.train(spec.model)
    training = Record.read(train_folder)
    if training is None or fingerprint(training.identity) != spec.identity["training"]:
        raise UserError(f"{train_folder} no longer holds this job's training; run snakemake again")
    settings = settle(RecipeSettings, training.identity)
    vocab_size = training.settled["run"]["vocab_size"]
    step = spec.step or training.settled["run"]["steps"]
    if step < spec.least_step:
        raise UserError(f"{spec.model} was extended after its job was submitted; run again")
    checkpoint, weights = _read_weights(spec, training, CheckpointFolders(train_folder), step)
    with torch.device("meta"):
        model = T5(settings.model, vocab_size)
    tied = {"lm_head.weight": weights["shared.weight"]} if settings.model.tied_output else {}
    model.load_state_dict(weights | tied, assign=True)

    # Nothing appears under its real name before it has been proved right.
    draft = spec.folder / ".partial"
    shutil.rmtree(draft, ignore_errors=True)
    tokenizer = (train_folder / TOKENIZER_MODEL).read_bytes()
    write_atomically(draft / TOKENIZER_MODEL, tokenizer)
    documents = config_files(settings.model, vocab_size) | tokenizer_files(tokenizer)
    for name, content in documents.items():
        write_atomically(draft / name, json.dumps(content, ensure_ascii=False, indent=1).encode())
    card = model_card(
        spec.model, spec.language_names, training, settings, step, checkpoint["validation_loss"]
    )
    write_atomically(draft / "README.md", card.encode())
    safetensors.torch.save_file(weights, draft / "model.safetensors", metadata={"format": "pt"})
    # safetensors makes its file private, which would hide the model from the rest of a project.
    shutil.copymode(draft / TOKENIZER_MODEL, draft / "model.safetensors")
    difference = verify_logits(draft, model)
    verify_tokenizer(draft)
    outputs = [path.replace(spec.folder / path.name) for path in sorted(draft.iterdir())]
    draft.rmdir()
    return Outcome(
        summary=f"step {step:,} is in {spec.folder}",
        facts={"step": step, "largest_logit_difference": difference},
        # The card is the user's to edit.
        outputs=[path for path in outputs if path.name != "README.md"],
        settled={"training": training.model_dump(mode="json")},
    )


def _read_weights(
    spec: ExportSpec, training: Record, checkpoints: CheckpointFolders, step: int
) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    folder, manifest = checkpoints.folder(step), checkpoints.manifest(step)
    parts = range(len(manifest["parts"]) if manifest else 0)
    files: list[Path] = [folder / file_name(WEIGHT, part) for part in parts]
    faults = [fault_in(file, manifest["checksums"][file.name]) for file in files if manifest]
    if manifest is None or any(faults):
        fault = next(filter(None, faults), "it is gone")
        if spec.step is None and any(earlier < step for earlier in checkpoints.steps()):
            training.reopen(checkpoints.train_folder)
            raise UserError(
                f"{folder} is damaged ({fault}); run again, which trains on from the checkpoint "
                "before it"
            )
        raise UserError(
            f"{folder} cannot be exported: {fault}. Restore "
            f"it, export another with `manyt5 export {spec.model} --step N` (there are "
            f"{checkpoints.steps()}), or run `manyt5 retrain {spec.model}`."
        )
    weights = {}
    for file in files:
        weights.update(safetensors.torch.load_file(file))
    return manifest, weights
