"""What makes a step fast on a GPU, as far as a CPU can show it."""

from pathlib import Path

import pytest

from support.ranks import run_ranks


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fast")


@pytest.fixture(scope="module")
def results(folder):
    return run_ranks(Path(__file__).with_name("fast_path_cases.py"), folder, 1)


def test_each_stack_compiles_once_and_into_one_graph(results):
    assert results["compilations"] == [(2, {}), (2, {})]


def test_only_logging_steps_read_from_the_device(results):
    assert list(results["reads"]) == [1, 25]


def test_between_logs_our_only_collective_is_the_hosts_look_for_a_stop(results):
    between = {step: n for step, n in results["collectives"].items() if step not in (1, 25)}
    assert between == {11: 1, 21: 1}


def test_a_step_executes_the_formula_s_flops(results):
    assert results["flops"] == pytest.approx(1, abs=0.05)


def test_a_fused_kernel_that_drops_the_bias_gradient_is_not_used(results, folder):
    assert (results["attention"], results["attention_if_broken"]) == ("fused", "math")
    assert (
        "warning: fused attention's bias gradient is off by 100%" in (folder / "0.out").read_text()
    )
