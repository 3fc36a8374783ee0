"""The train stage."""

from functools import partial

from manyt5.campaign.records import Outcome, finish_started
from manyt5.campaign.runs import workload
from manyt5.campaign.specs import TrainSpec
from manyt5.data.batches import Examples
from manyt5.model.initialisation import random_weights
from manyt5.training.engine import Engine
from manyt5.training.first_weights import saved_weights
from manyt5.training.session import Session, train
from manyt5.training.start import settle_run
from manyt5.training.text_course import TextCourse


def pretrain(spec: TrainSpec, session: Session) -> bool:
    """False if it stopped on request."""
    ranks, settings = session.ranks, spec.settings
    start = ranks.on_first(partial(settle_run, spec))
    run, work = start.run, workload(settings, start.run.vocab_size, start.run.precision)
    builder = session.builder(start.layout, work)
    examples = Examples(start.stores, run.shares, settings.objectives, start.pieces, spec.seed)
    course = TextCourse(
        examples, settings, start.layout, ranks, start.first_sentinel, work.flops_per_token
    )

    def new_engine(is_resuming: bool) -> Engine:
        weights = random_weights(settings.model, spec.seed)
        if spec.first_weights and not is_resuming:
            weights = saved_weights(spec.first_weights)
        return builder.t5_engine(settings, run.vocab_size, weights, start.weight_scales)

    facts = train(session, spec, run, course, new_engine)
    if facts:
        # No outputs are listed: a finished training stays finished, whatever is purged.
        ranks.on_first(partial(finish_started, spec.folder, Outcome("", facts, outputs=[])))
    return facts is not None
