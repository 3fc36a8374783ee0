"""The export stage's work saves a checkpoint as a stock Hugging Face model with no remote code."""

import shutil

import safetensors.torch
import torch

from manyt5.evaluation.card_scores import put_scores_in_card
from manyt5.export.finetuned import finetuned_model
from manyt5.export.pretrained import pretrained_model
from manyt5.export.verification import verify_logits
from manyt5.files.errors import UserError
from manyt5.files.storage import write_atomically
from manyt5.results.checkpoint_folders import CheckpointFolders
from manyt5.results.records import Outcome, fingerprint
from manyt5.results.scores import read_scores
from manyt5.results.trainings import (
    ExportState,
    FinetuneRecord,
    PretrainingRecord,
    TrainingRecord,
    read_training,
)
from manyt5.stages.export import ExportManifest, ExportSpec
from manyt5.training.checkpoint_files import read_weights, weights_fault


def export(spec: ExportSpec, cores: int) -> Outcome:
    torch.set_num_threads(cores)
    checkpoints = CheckpointFolders(spec.results.train(spec.model))
    training = read_training(checkpoints.train_folder)
    if training is None or fingerprint(training.identity) != spec.identity["training"]:
        raise UserError(
            f"{checkpoints.train_folder} no longer holds this job's training; run snakemake again"
        )
    step = _step_to_export(spec, training, checkpoints)

    # Nothing appears under its real name before it has been proved right.
    draft = spec.folder / ".partial"
    shutil.rmtree(draft, ignore_errors=True)
    weights = read_weights(checkpoints, step)
    if isinstance(training, FinetuneRecord):
        model = finetuned_model(spec, training, step, weights, draft)
    else:
        assert isinstance(training, PretrainingRecord)
        model = pretrained_model(spec, training, step, weights, draft)
    write_atomically(draft / "README.md", model.card.encode())
    if not spec.step and not spec.least_step:
        # An export that is made again does not make its scores out of date.
        put_scores_in_card(draft / "README.md", read_scores(spec.results.scores(spec.model)))
    safetensors.torch.save_file(model.weights, draft / "model.safetensors", {"format": "pt"})
    # safetensors makes its file private, which would hide the model from the rest of a project.
    shutil.copymode(draft / "README.md", draft / "model.safetensors")
    difference = verify_logits(draft, model.logits)
    outputs = [path.replace(spec.folder / path.name) for path in sorted(draft.iterdir())]
    draft.rmdir()
    return Outcome(
        summary=f"step {step:,} is in {spec.folder}",
        manifest=ExportManifest(step=step, largest_logit_difference=difference),
        # The card is the user's to edit.
        outputs=[path for path in outputs if path.name != "README.md"],
        state=ExportState(training=training),
    )


def _step_to_export(
    spec: ExportSpec, training: TrainingRecord, checkpoints: CheckpointFolders
) -> int:
    """Gives the step that was asked for, or else a pre-training's last or a fine-tune's best."""
    step = spec.step or training.state.run.steps
    if not spec.step and not training.texts and training.manifest:
        step = training.manifest.best_step or step
    if step < spec.least_step:
        raise UserError(f"{spec.model} was extended after its job was submitted; run again")
    if not (fault := weights_fault(checkpoints, step)):
        return step
    folder, steps = checkpoints.folder(step), checkpoints.steps()
    if spec.step is None and steps and min(steps) < step >= max(steps):
        training.reopen(checkpoints.train_folder)
        raise UserError(
            f"{folder} is damaged ({fault}); run again, which trains on from the checkpoint "
            "before it"
        )
    raise UserError(
        f"{folder} cannot be exported: {fault}. Restore it, export another with `manyt5 export "
        f"{spec.model} --step N` (there are {steps}), or run `manyt5 retrain {spec.model}`."
    )
