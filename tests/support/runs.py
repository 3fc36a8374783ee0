"""A training that lasts long enough to be disturbed, and how it ends when it is not."""

import signal
from contextlib import contextmanager, suppress

import psutil

MODEL = "nno_Latn"
STEPS = 120


def prepare(campaign, **settings):
    campaign.configure(steps=STEPS, checkpoint_every_steps=20, validate_every_steps=50)
    return campaign.configure(**settings).languages(MODEL).run_stages()


def undisturbed(campaign, ranks):
    prepare(campaign).configure(site={"devices_per_node": ranks})
    campaign.start_worker("train", MODEL).finish()
    return outcome(campaign)


def outcome(campaign):
    losses = campaign.metrics(MODEL), campaign.metrics(MODEL, "validation_loss")
    assert list(losses[0]) == list(range(1, STEPS + 1))
    return campaign.final_state(MODEL), *losses


def has_saved(campaign, step=20):
    return lambda: max(campaign.checkpoints(MODEL).steps(), default=0) >= step


def starts(campaign):
    return campaign.log("train", MODEL).count(" weights, steps ")


def signal_ranks(campaign, number):
    ranks = campaign.ranks()
    assert ranks
    for rank in ranks:
        with suppress(psutil.NoSuchProcess):
            rank.send_signal(number)


@contextmanager
def paused(campaign):
    """So that the training cannot end before the test has had its turn."""
    signal_ranks(campaign, signal.SIGSTOP)
    yield
    signal_ranks(campaign, signal.SIGCONT)
