import hashlib
from dataclasses import replace

import pytest
import torch
from support.hub import CNN, DEVIATION, MEAN, REVISION, VIT, pointed_at, published
from support.known_models import CPU

from uqsweep.data.errors import InputError
from uqsweep.methods.networks.encoders import Encoder
from uqsweep.methods.networks.hub import fetch
from uqsweep.methods.networks.network import ModelSpec, build_network

pytestmark = pytest.mark.usefixtures("hub")
GREY = torch.rand(3, 1, 36, 36, generator=torch.Generator().manual_seed(0))
NORMALISED = (GREY - torch.tensor(MEAN)[:, None, None]) / torch.tensor(DEVIATION)[:, None, None]


def tuned_network(name, blocks=0):
    backbone, weights, *_ = fetch(name, 36)
    problem = ModelSpec(f"{name}@finetuned", 2, 1, 36, backbone=backbone)
    if blocks:
        encoder = Encoder(backbone, blocks, ())
        encoder = replace(encoder, shape=tuple(encoder.measured_shape(weights)))
        problem = replace(problem, encoder=encoder, channels=encoder.width, size=1)
    return problem, build_network(problem, CPU, published=weights), weights


@pytest.mark.parametrize("name", [VIT, CNN])
def test_a_body_starts_as_the_published_model_with_its_own_normalisation(name):
    model = published(name)
    expected = model.forward_head(model.forward_features(NORMALISED), pre_logits=True)
    torch.testing.assert_close(tuned_network(name)[1].features(GREY), expected)


@pytest.mark.parametrize("name", [VIT, CNN])
def test_cached_blocks_and_tuned_ones_together_are_the_whole_backbone(name):
    whole = tuned_network(name)[1]
    problem, rest, weights = tuned_network(name, blocks=2)
    cached = problem.encoder.build(weights)(GREY).flatten(1)[:, :, None, None]
    torch.testing.assert_close(rest.features(cached), whole.features(GREY))
    rest(cached).sum().backward()
    assert all(tensor.grad is not None for tensor in rest.parameters())  # it holds no frozen weight
    assert len(list(rest.parameters())) < len(list(whole.parameters()))
    with pytest.raises(InputError, match="leaves nothing to tune"):
        tuned_network(name, blocks=8)


def test_a_transformers_features_come_from_six_depths_up_to_its_last():
    backbone, weights, *_ = fetch(VIT, 36)
    model, seen = published(VIT), []
    for block in (0, 1, 3, 4, 5, 7):
        model.blocks[block].register_forward_hook(lambda _, __, out: seen.append(model.norm(out)))
    model(NORMALISED)
    expected = [
        (t[:, 1:].mean(1), t[:, 1:].std(1, correction=0), t[:, 1:].amax(1), t[:, 0]) for t in seen
    ]
    found = Encoder(backbone, 0, ()).build(weights)(GREY)
    torch.testing.assert_close(found, torch.cat([x for pooled in expected for x in pooled], 1))


@pytest.mark.parametrize(("name", "size", "side"), [(VIT, 16, 18), (VIT, 50, 48), (CNN, 50, 50)])
def test_images_are_brought_to_the_nearest_size_that_the_backbone_takes(name, size, side):
    backbone, weights, *_ = fetch(name, size)
    assert (backbone.image_size, backbone.input_size) == (size, side)
    features = Encoder(backbone, 0, ()).build(weights)(torch.rand(2, 3, size, size))
    assert not torch.allclose(features[0], features[1])


def test_the_origin_is_recorded_and_a_second_fetch_needs_no_connection(hub):
    first = fetch(VIT, 36)
    sha256 = hashlib.sha256(hub.files["lab/vit/model.safetensors"]).hexdigest()
    assert first[2:] == ("lab/vit", REVISION, sha256)
    requests = len(hub.requests)
    assert fetch(VIT, 36).backbone == first.backbone
    assert len(hub.requests) == requests
    assert fetch(VIT, 24).backbone.weights != first.backbone.weights  # other position embeddings


def test_a_mirrors_timeout_of_years_does_not_stop_a_download(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert fetch(CNN, 36).revision == REVISION
    assert any(tmp_path.rglob("model.safetensors"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf-hub:lab/bert", "not in timm's format"),
        ("hf-hub:lab/nothing", "Could not fetch .* --preset quick"),
        ("dinov2_smal", "Did you mean 'dinov2_small'"),
        ("resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"),
        ("small", "small has no pretrained weights"),
    ],
)
def test_what_is_no_backbone_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        fetch(name, 36)


def test_with_no_connection_the_remedy_is_named(tmp_path):
    with (
        pointed_at("http://127.0.0.1:9", tmp_path),
        pytest.raises(InputError, match="preset quick"),
    ):
        fetch("dinov2_small", 126)


def test_a_models_description_cannot_make_timm_read_or_fetch_files(hub):
    backbone, requests = fetch(CNN, 36).backbone, len(hub.requests)
    with pytest.raises(InputError, match="has no model called"):
        replace(backbone, model=VIT).build()
    assert len(hub.requests) == requests
