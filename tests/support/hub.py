"""A stand-in for Hugging Face on loopback, with two tiny models in timm's format."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import safetensors.torch
import timm
import torch
from huggingface_hub import constants

VIT, CNN = "hf-hub:lab/vit", "hf-hub:lab/cnn"
REVISION = "c0ffee" + "0" * 34
MEAN, DEVIATION = (0.2, 0.4, 0.6), (0.1, 0.2, 0.3)
_MODELS = {
    "vit": ("test_vit", {"depth": 8, "embed_dim": 16, "patch_size": 6, "img_size": 36}, True),
    "cnn": ("test_resnet", {"channels": [8, 8, 8, 8]}, False),
}


def published(name, **arguments):
    """The model whose weights the hub serves."""
    architecture, own, _ = _MODELS[name.rpartition("/")[2]]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = timm.create_model(architecture, num_classes=5, **own | arguments)
        for name, weights in model.named_parameters():
            if weights.ndim == 1 and name.endswith(("weight", "gamma")):
                weights.data.fill_(1)  # some start near zero, which would switch blocks off
    return model.eval()


def _files():
    files = {"lab/bert/config.json": b'{"model_type": "bert"}'}
    for name, (architecture, arguments, fixed) in _MODELS.items():
        data = {
            "input_size": [3, 36, 36],
            "fixed_input_size": fixed,
            "mean": MEAN,
            "std": DEVIATION,
        }
        data |= {"num_classes": 5, "classifier": "head" if name == "vit" else "fc"}
        config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": data}
        files[f"lab/{name}/config.json"] = json.dumps(config).encode()
        files[f"lab/{name}/model.safetensors"] = safetensors.torch.save(
            published(name).state_dict()
        )
    return files


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        content = self.server.files.get(re.sub("/resolve/[^/]+", "", self.path[1:]), b"")
        self.send_response(200 if content else 404)
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        if not content:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


def pointed_at(url, cache):
    """Make the real client use this address and this cache folder."""
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    return mock.patch.multiple(
        constants, ENDPOINT=url, HUGGINGFACE_CO_URL_TEMPLATE=template, HF_HUB_CACHE=str(cache)
    )


@contextlib.contextmanager
def hub_server(cache):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.requests = _files(), []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pointed_at(f"http://127.0.0.1:{server.server_port}", cache):
            yield server
        server.shutdown()
