"""DeepSpeed ZeRO on two ranks against plain PyTorch on one."""

import os
import sys

import pytest
import torch

from manyt5.model.initialisation import new_model, weight_scale
from support.campaigns import Process
from training import engine_cases as cases

FP32_CASES = [name for name in cases.CASES if "bf16" not in name]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "DS_ACCELERATOR": "cpu"}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "MANYT5_RENDEZVOUS": f"file://{folder}/rendezvous"}
    command = [sys.executable, os.path.relpath(cases.__file__, folder), folder]
    ranks = [
        Process(
            command, folder, folder / f"{rank}.out", shared | {"RANK": rank, "LOCAL_RANK": rank}
        )
        for rank in "01"
    ]
    try:
        for rank in ranks:
            rank.finish()
    finally:
        for rank in ranks:
            rank.end_session()
    return torch.load(folder / "results.pt")


@pytest.fixture(scope="module")
def plain():
    model = new_model(cases.SHAPE, cases.VOCAB_SIZE, seed=1)
    scales = {name: weight_scale(name, cases.SHAPE) for name, _ in model.named_parameters()}
    optimiser = torch.optim.AdamW(
        [
            {"params": [parameter], "weight_decay": 0.0 if scales[name] == 1 else 0.1}
            for name, parameter in model.named_parameters()
        ],
        betas=(0.9, 0.98),
        eps=1e-12,
    )
    losses, norms = [], []
    for step, rate in enumerate(cases.RATES):
        inputs, targets = cases.global_batch(step)
        logits = model.logits(inputs, targets)
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
        (loss + 1e-3 * logits.logsumexp(-1).square().mean()).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5).item())
        for group, scale in zip(optimiser.param_groups, scales.values(), strict=True):
            group["lr"] = rate * scale
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    assert min(norms) > 0.5
    return {"losses": losses, "norms": norms, "weights": model.state_dict()}


@pytest.mark.parametrize("name", cases.CASES)
def test_losses_and_gradient_norm(results, plain, name):
    tolerance = 1e-5 if name in FP32_CASES else 0.02
    assert results[name]["losses"] == pytest.approx(plain["losses"], abs=tolerance)
    norm = plain["norms"][cases.SAVED_AFTER - 1]
    assert results[name]["gradient_norm"] == pytest.approx(norm, rel=5 * tolerance)


@pytest.mark.parametrize("name", FP32_CASES)
def test_weights(results, plain, name):
    torch.testing.assert_close(results[name]["weights"], plain["weights"], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", cases.CASES)
def test_resuming_is_exact_and_a_non_finite_gradient_leaves_no_trace(results, name):
    result = results[name]
    assert not result["poison_was_applied"]
    assert result["resumed_losses"] == result["losses"][cases.SAVED_AFTER :]
    torch.testing.assert_close(result["resumed_weights"], result["weights"], atol=0, rtol=0)


@pytest.mark.parametrize("name", FP32_CASES)
def test_any_layout_resumes_from_another(results, plain, name):
    expected = plain["losses"][cases.SAVED_AFTER :]
    assert results[name]["losses_resumed_from_zero1"] == pytest.approx(expected, abs=1e-5)
