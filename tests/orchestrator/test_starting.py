import subprocess
import sys
from importlib.util import find_spec

import pytest


@pytest.mark.skipif(not find_spec("triton"), reason="only torch for CUDA brings Triton")
def test_a_command_that_imported_triton_exits_without_a_word():
    program = "import triton, uqsweep.orchestrator.starting as s; s.skip_last_collection()"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
