"""The code of earlier releases, from the git history."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
RELEASES = {
    "0.1.0": "8b2786c11cf5053de84ef99dc7c98f3bbe83e77e",
    "0.2.0": "06c93a9054a2c399fd16c07ff83c9fad3de2c5c7",
    "0.3.0": "5c842101d35d7fda14281a1855525629eff04e92",
    "0.4.0": "f980b8369281b7e2c7945e8cd16c471bf105cafb",
    "0.5.0": "15f039edc08d285f96a051e4f91642c7f15a849a",
}


def release_environment(release, folder):
    """Unpack a release into `folder`, and return an environment in which Python imports it."""
    archive = ["git", "archive", "--prefix=uqsweep/", "-o", folder / "release.zip"]
    if subprocess.run([*archive, RELEASES[release]], cwd=CHECKOUT).returncode:
        pytest.skip("needs the git history")
    shutil.unpack_archive(folder / "release.zip", folder)
    return os.environ | {"PYTHONPATH": str(folder)}
