"""The gallery's panels for one outline."""

import io

import numpy as np
from PIL import Image

from uqsweep.orchestrator.report.outline_charts import case_png
from uqsweep.orchestrator.scoring.outlines.pictures import Picture


def test_one_networks_epistemic_panel_is_not_drawn_as_certainty():
    blank = np.zeros((16, 16))
    maps = Picture(blank, blank, blank + 0.6, blank).png(1)

    def black_share(has_draws):
        pixels = Image.open(io.BytesIO(case_png(None, maps, 1, has_draws))).convert("L")
        return (np.asarray(pixels) < 10).mean()

    assert black_share(has_draws=True) > 0.1  # one panel of five
    assert black_share(has_draws=False) < 0.02
