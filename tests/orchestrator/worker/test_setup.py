import pytest
import torch
from support.planning import plan

from uqsweep.data.errors import InputError

needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


@needs_no_gpu
def test_a_granted_gpu_that_cannot_be_used_is_an_error_and_not_the_cpu(pictures, tmp_path):
    config = plan(pictures, tmp_path).worker_config()
    assert config.open(cpus=1).device.type == "cpu"
    with pytest.raises(InputError, match=r"has a GPU that torch .* cannot use: .*Install a driver"):
        config.open(cpus=1, gpus=0.25)
