import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from support.hub import hub_server
from support.pictures import write_class_folders

from uqsweep.orchestrator.scheduling.embedded import embedded_ray
from uqsweep.orchestrator.scheduling.offline import OFFLINE_RAY, environment

# Ray reads some of these variables on import, so import it here before any test module does.
with environment(OFFLINE_RAY):
    import ray  # noqa: F401

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """No test reads the user's caches or logins, or reaches W&B, Kaggle or a cloud."""
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("WANDB_", "KAGGLE", "AWS_", "RAY_ADDRESS")):
            del os.environ[name]
    os.environ.update(
        UQSWEEP_CACHE=str(home / "cache"),
        UQSWEEP_FORECAST="0",
        NETRC=str(home / "netrc"),
        ORT_DISABLE_TELEMETRY="1",
        WANDB_MODE="disabled",
        WANDB_BASE_URL="http://127.0.0.1:9",
        WANDB_CONFIG_DIR=str(home / "wandb"),
        WANDB_CACHE_DIR=str(home / "wandb"),
        WANDB_DATA_DIR=str(home / "wandb"),
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )


@pytest.fixture(scope="session")
def shared_ray(_private_environment):
    with embedded_ray(cpus=2, gpus=0):
        yield


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """Three classes of 40 small pictures. Do not change them."""
    return write_class_folders(tmp_path_factory.mktemp("pictures"))


@pytest.fixture(scope="session")
def xrays():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the sample X-rays beside the checkout")
    return folder


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """Serves the backbones of `support.hub`, in place of Hugging Face."""
    with hub_server(tmp_path_factory.mktemp("hub")) as server:
        yield server
