"""Layers, optimisers and policies, against plain ones."""

import pytest
import torch

from saferl_core.common.errors import Diverged
from saferl_core.nn.encoders import Moments
from saferl_core.nn.networks import MLP, NetworkSpec, bfloat16_products
from saferl_core.nn.optimizers import Optimizer
from saferl_core.nn.policies import SquashedGaussian


@pytest.mark.parametrize("activation", ["relu", "tanh", "elu"])
def test_batched_layers_are_plain_layers_in_either_precision(activation):
    net = MLP(7, 3, NetworkSpec(width=16, depth=3, activation=activation), members=2)
    features, action = torch.randn(9, 5), torch.randn(9, 2, requires_grad=True)
    x = torch.cat([features, action], 1)
    for layer in net.layers:
        x = x @ layer.weight.mT + layer.bias.mT
        x = x if layer is net.last else getattr(torch.nn.functional, activation)(x)
    inputs = [action, *net.parameters()]
    expected = torch.autograd.grad(x.square().sum(), inputs)
    torch.testing.assert_close(
        torch.autograd.grad(net(features, action).square().sum(), inputs), expected
    )
    with bfloat16_products(True):
        narrow = net(features, action)
    assert narrow.dtype == torch.float32
    assert 0 < (narrow - x).abs().max() < 0.02
    torch.testing.assert_close(
        torch.autograd.grad(narrow.square().sum(), inputs), expected, atol=0.15, rtol=0.1
    )


@pytest.mark.parametrize("kind", ["adam", "sgd"])
def test_optimizer_is_torchs_optimiser(kind):
    ours = torch.randn(3, 4, requires_grad=True)
    theirs = ours.detach().clone().requires_grad_()
    optimizer = Optimizer("part", [ours], 0.01, kind)
    reference = (
        torch.optim.Adam([theirs], 0.01) if kind == "adam" else torch.optim.SGD([theirs], 0.01, 0.9)
    )
    for _ in range(5):
        optimizer.minimise(ours.T.sin().sum())
        reference.zero_grad()
        theirs.sin().sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_soap_solves_a_regression_whose_correlated_inputs_hold_adam_back():
    torch.manual_seed(0)
    mixing = torch.linalg.qr(torch.randn(8, 8)).Q * torch.logspace(0, -2, 8)
    inputs, truth = mixing @ torch.randn(8, 512), torch.randn(2, 3, 8)

    def error_after(kind):
        weight, bias = (torch.zeros(2, 3, n, requires_grad=True) for n in (8, 1))
        optimizer = Optimizer("part", [weight, bias], 0.05, kind)
        for step in range(400):
            loss = (weight @ inputs + bias - (truth @ inputs + 1)).square().mean()
            optimizer.minimise(loss, 1 - step / 400)
        return torch.cat([weight - truth, bias - 1], 2).abs().mean()

    assert error_after("soap") < 0.03 and error_after("adam") > 0.1


def test_soaps_steps_stay_within_its_learning_rate_as_dead_units_wake():
    torch.manual_seed(0)
    weight, bias = (torch.zeros(1, 16, n, requires_grad=True) for n in (16, 1))
    optimizer = Optimizer("part", [weight, bias], 1.0, "soap")
    for _ in range(220):
        before = weight.detach().clone()
        inputs, gradients = torch.randn(2, 16, 1) * (torch.rand(2, 16, 1) < 0.1)
        optimizer.minimise((gradients * (weight @ inputs + bias)).sum())
        assert (weight - before).square().mean() <= 1


def test_soap_names_the_part_whose_gradient_overflows():
    weight, bias = (torch.zeros(1, 3, n, requires_grad=True) for n in (4, 1))
    with pytest.raises(Diverged, match="critic"):
        optimizer = Optimizer("critic", [weight, bias], 0.01, "soap")
        for _ in range(2):
            optimizer.minimise(1e30 * (weight.sum() + bias.sum()))


def test_the_squashed_density_is_that_of_a_tanh_gaussian():
    output = torch.randn(50, 4) / 2
    action, log_prob = SquashedGaussian(1, 2, NetworkSpec()).differentiable(output)
    base = torch.distributions.Normal(output[:, :2], output[:, 2:].exp())
    exact = torch.distributions.TransformedDistribution(base, torch.distributions.TanhTransform())
    mild = action.abs().amax(1) < 0.99
    torch.testing.assert_close(
        log_prob[mild], exact.log_prob(action[:, :]).sum(1)[mild], atol=1e-3, rtol=0
    )


def test_running_moments_equal_those_of_all_rows():
    rows, moments = 5 + 3 * torch.randn(100, 2), Moments(2)
    for piece in rows.split(7):
        moments.update(piece)
    torch.testing.assert_close(moments.mean.float(), rows.mean(0))
    torch.testing.assert_close(moments.standardise(rows).std(0, correction=0), torch.ones(2))


def test_soaps_first_gradient_only_sets_its_bases():
    net = MLP(3, 2, NetworkSpec(width=4))
    optimizer, before = (
        Optimizer("net", net.parameters(), 0.1, "soap"),
        net.forward(torch.ones(1, 3)),
    )
    for moved in (False, True):
        optimizer.minimise(net.forward(torch.randn(8, 3)).square().mean())
        assert net.forward(torch.ones(1, 3)).equal(before) != moved
