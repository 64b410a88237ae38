import numpy as np
import pytest
import torch
from support.known_models import CPU
from support.planning import plan, run_without_ray

from uqsweep.data.errors import InputError
from uqsweep.methods.core.averaging import predict
from uqsweep.methods.core.method import run_fit
from uqsweep.methods.core.registry import create, method_classes
from uqsweep.methods.networks.architectures import architecture, architecture_names
from uqsweep.methods.networks.images import randomly_translated
from uqsweep.methods.networks.network import (
    ModelSpec,
    Network,
    build_network,
    count_weights,
    traced_weights,
)
from uqsweep.methods.testing.checks import toy_images
from uqsweep.methods.testing.local import LocalFits
from uqsweep.methods.training.loop import one_cycle
from uqsweep.orchestrator.config.presets import PRESETS
from uqsweep.orchestrator.config.settings import merge
from uqsweep.orchestrator.worker.execution import load_state


@pytest.mark.parametrize(
    ("arch", "size", "weights"),
    [("small", 64, 126_436), ("alexnet", 224, 57_020_228), ("resnet50", 224, 23_516_228)],
)
def test_networks_have_their_known_sizes(arch, size, weights):
    assert count_weights(ModelSpec(arch, 4, 1, size)) == weights


@pytest.mark.parametrize(("arch", "least"), [("small", 16), ("vgg16", 32), ("googlenet", 15)])
def test_too_small_an_input_is_refused_with_the_least_size(arch, least):
    with pytest.raises(InputError, match=f"least size that works is {least}:"):
        count_weights(ModelSpec(arch, 4, 3, 8))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("arch", ["small", "mobilenet_v2", "timm/resnet10t"])
def test_grey_and_colour_input_is_normalised_by_the_training_images(arch, channels):
    train = toy_images(10, 0, 32, channels)
    network = build_network(ModelSpec(arch, 3, channels, 32), CPU)
    network.normalise_like(train)
    images = train.take(torch.arange(10))
    torch.testing.assert_close(network.mean.flatten(), images.mean((0, 2, 3)))
    torch.testing.assert_close(network.deviation.flatten(), images.std((0, 2, 3), correction=0))
    assert network(images).shape == (10, 3)


def test_each_image_is_shifted_on_its_own_by_at_most_the_fraction():
    images = torch.zeros(500, 1, 32, 32)
    images[:, :, 10, 20] = 1
    torch.manual_seed(0)
    _, _, rows, columns = randomly_translated(images, 1 / 16).nonzero().T
    moves = set(zip((rows - 10).tolist(), (columns - 20).tolist(), strict=True))
    assert moves == {(r, c) for r in range(-2, 3) for c in range(-2, 3)}


def test_the_one_cycle_schedule():
    assert [one_cycle(1.0, 100)(step) for step in (0, 30, 65, 100)] == pytest.approx(
        [0.04, 1, 0.5, 0]
    )


@pytest.mark.slow
def test_a_pretrained_body_starts_from_its_published_weights(pictures, tmp_path):
    import timm

    name = "resnet18.a1_in1k"
    settings = ["pretrained=true", "image_size=32", "sgd.epochs=1", "sgd.lr=1e-9"]
    sweep = plan(pictures, tmp_path / "run", *settings, archs=f"timm/{name}")
    sweep.stage_weights()
    run_without_ray(sweep)
    found = load_state(sweep.store, sweep.trials[0].fit.key, CPU).network().body
    published = timm.create_model(name, pretrained=True)
    torch.testing.assert_close(found.layer4[1].conv2.weight, published.layer4[1].conv2.weight)


def starting_curvature(problem):
    """Of the NLL, along the mean feature."""
    torch.manual_seed(0)
    with torch.no_grad():
        features = Network(problem).train().features(torch.randn(16, 1, 32, 32))
    return features.mean(0).square().sum() / problem.classes


@pytest.mark.parametrize("arch", ["small", "resnet18", "resnet50", "googlenet", "mobilenet_v2"])
def test_the_default_step_is_stable_for_the_output_layer_at_the_start(arch):
    problem, sgd = ModelSpec(arch, 4, 1, 32), create("sgd", {})
    limit = 2 * (1 + sgd.momentum)  # momentum SGD's, on a quadratic
    assert sgd.lr * problem.lr_scale * starting_curvature(problem) < limit


def test_resnet50_starts_no_steeper_than_resnet18():
    deep, shallow = (starting_curvature(ModelSpec(a, 4, 1, 32)) for a in ("resnet50", "resnet18"))
    assert deep <= shallow


_TINY = {
    **{name: {"epochs": 1} for name in ("sgd", "gp")},
    **{name: {"epochs": 1, "samples": 2} for name in ("bbb", "livi")},
    **{name: {"samples": 2, "prior_precision": 1e4} for name in ("kfl", "dl", "ll", "sl")},
    **{name: {"samples": 2} for name in ("mcd", "sgld", "psgld", "sghmc")},
    "swag": {"epochs": 2, "samples": 2},
}


@pytest.mark.slow
@pytest.mark.parametrize("arch", [*architecture_names(), "timm/test_vit"])
def test_every_method_runs_on_every_architecture(arch):
    size = 64 if arch == "alexnet" else 32
    settings = merge(PRESETS["smoke"]["settings"], merge(_TINY, {"kfl": {"max_factor": 600}}))
    train, unseen = (toy_images(count, count, size, 3) for count in (6, 3))
    fits = LocalFits(ModelSpec(arch, 3, 3, size), train, unseen, settings)
    for name, method in method_classes().items():
        if not method.helper:
            instance = create(name, settings.get(name, {}))
            state = run_fit(instance, fits.context(instance))
            probabilities = predict(state, unseen).probabilities
            assert probabilities.sum(1) == pytest.approx(np.ones(3)), name


@pytest.mark.parametrize("arch", architecture_names())
def test_an_outline_says_what_tracing_the_network_finds(arch):
    least = architecture(arch).outline(1, 64).least_size
    for problem in (ModelSpec(arch, 2, 1, least), ModelSpec(arch, 7, 3, 100)):
        assert count_weights(problem) == traced_weights(problem)
    if least > 1:
        with pytest.raises(InputError, match=f"works is {least}:"):
            traced_weights(ModelSpec(arch, 2, 1, least - 1))
