import os
from pathlib import Path

import pytest
from hypothesis import settings

from support.campaigns import Campaign
from support.cluster import Cluster, why_no_cluster

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Two tests run at a time on two cores, and a fixed thread count keeps results bit for bit.
os.environ["OMP_NUM_THREADS"] = "1"
for name in ("SNAKEMAKE_PROFILE", "SBATCH_ACCOUNT"):
    os.environ.pop(name, None)
# The tests start hundreds of processes, and each would compile the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_addoption(parser):
    parser.addoption(
        "--must-run",
        action="append",
        default=[],
        metavar="MARKER",
        help="fail, and do not skip, the tests with this marker",
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("slurm") and (reason := why_no_cluster()):
        pytest.skip(reason)
    if item.get_closest_marker("real_text"):
        data = os.environ.get("MANYT5_TEST_DATA")
        if not data or not Path(data, "corpus").is_dir():
            pytest.skip("MANYT5_TEST_DATA names no folder with a corpus/ in it")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and any(map(item.get_closest_marker, item.config.getoption("--must-run"))):
        report.outcome, report.longrepr = "failed", f"must run, but was skipped: {report.longrepr}"
    return report


@pytest.fixture
def campaign(tmp_path):
    with Campaign(tmp_path / "campaign") as made:
        yield made


@pytest.fixture(scope="module")
def module_campaign(tmp_path_factory):
    with Campaign(tmp_path_factory.mktemp("campaign")) as made:
        yield made


@pytest.fixture(scope="session")
def real_corpus():
    return Path(os.environ["MANYT5_TEST_DATA"]).resolve() / "corpus"


@pytest.fixture(scope="session")
def from_hub():
    """Gives a model's folder, or skips the test."""

    def download(name):
        import huggingface_hub

        try:
            patterns = ["*.json", "*.model", "*.txt", "model.safetensors"]
            found = huggingface_hub.snapshot_download(
                name, allow_patterns=patterns, ignore_patterns="*/*"
            )
        except Exception as error:
            pytest.skip(f"{name} cannot be downloaded from the Hugging Face Hub: {error!r}")
        return Path(found)

    return download


@pytest.fixture(scope="module")
def running_cluster():
    with Cluster() as started:
        yield started


@pytest.fixture
def cluster(running_cluster):
    yield running_cluster
    running_cluster.cancel_all()
