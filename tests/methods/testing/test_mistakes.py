"""Plant each classic mistake in a copy of the source, and see a known-answer test catch it."""

# ruff: noqa: E501 - one mistake a line
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]
SAMPLERS, SWAG, BBB, LAPLACE = (
    f"neural/{name}.py" for name in ("samplers", "swag", "bbb", "laplace/approximations")
)
IVON, VBLL, TTA = (f"neural/{name}.py" for name in ("ivon", "vbll", "tta"))
KRONECKER, REGRESSION = "neural/laplace/kronecker.py", "networks/targets/regression.py"
VIEWS, SMOOTHING = "networks/views.py", "classical/smoothing.py"

# The mistake: the file, its right text, the wrong text, and the tests that must then fail.
MISTAKES = {
    "no 1/N in the noise": (SAMPLERS, "self._temperature / self._images", "self._temperature", "samples_follow"),
    "no 1/N in the prior": (SAMPLERS, "self._precision / self._images", "self._precision", "temperature_zero"),
    "h/2 and h mixed": (SAMPLERS, "sqrt(2 * step.size * step.heat)", "sqrt(step.size * step.heat)", "test_sgld_has"),
    "variance for deviation": (SAMPLERS, "math.sqrt(2 * step.size * step.heat)", "(2 * step.size * step.heat)", "test_sgld_has"),
    "one sample kept many times": (SAMPLERS, 'f"sample-{cycles - 1}", _snapshot(network)', 'f"sample-{cycles - 1}", context.kept("sample-0") if cycles > 1 else _snapshot(network)', "samples_follow"),
    "snapshots without buffers": (SAMPLERS, "return network.state_dict() |", "return {} |", "snapshots_carry"),
    "noise scaled by G": (SAMPLERS, "(2 * size * step.heat).sqrt()", "size * (2 * step.heat / step.size) ** 0.5", "test_psgld_has"),
    "unpreconditioned prior": (SAMPLERS, "-size * step.gradient + (2", "-size * step.nll_gradient - step.size * (step.gradient - step.nll_gradient) + (2", "samples_follow and psgld"),
    "dead units explode": (SAMPLERS, "epsilon: PositiveFloat = setting(\n        1e-3", "epsilon: PositiveFloat = setting(\n        1e-8", "dead_unit"),
    "friction for momentum": (SAMPLERS, "kept = self.momentum *", "kept = (1 - self.momentum) *", "test_sghmc_has"),
    "no (1 - beta)": (SAMPLERS, "2 * (1 - self.momentum) *", "2 *", "test_sghmc_has"),
    "noise in torch's buffer": (SAMPLERS, "step.gradient + kick", "(step.gradient + kick)", "test_sghmc_has"),
    "KL over the batch size": (BBB, "/ len(context.train)", "/ self.batch_size", "test_bbb"),
    "KL averaged over weights": (BBB, ").sum() / 2", ").mean() / 2", "test_bbb"),
    "a wide start": (BBB, "0.003,", "0.7,", "bbb_starts"),
    "the mean alone": (BBB, '+ posterior["deviation"] *', "+ 0 *", "test_bbb"),
    "dropout off": ("neural/mcd.py", ">= layer.p", ">= 0", "test_mcd"),
    "BatchNorm in training mode": ("neural/mcd.py", "network = state.parents[0].network()", "network = state.parents[0].network().train()", "test_mcd"),
    "no dropout in ResNet": ("networks/architectures.py", "added_dropout: float = 0.2", "added_dropout: float = 0.0", "test_mcd"),
    "a vanishing rate": (SWAG, "mean=mean,", "mean=mean, lr_at=lambda step: self.lr / (1 + step),", "swag_collects"),
    "halving twice": (SWAG, "math.sqrt(self.scale) * spread", "self.scale * spread", "swag_matches"),
    "e2 for each layer": (SWAG, '["values"], alpha=coefficient', '["values"] * torch.randn(len(spread), generator=source).sign(), alpha=coefficient', "swag_matches"),
    "the maximum rank": (SWAG, "columns = len(self.deviation_epochs)", "columns = self.rank", "swag_matches"),
    "stale BatchNorm": ("training/weights.py", 'if f"statistics-{draw}" in state.parts', "if False", "each_swag_draw"),
    "one shared start": ("core/lineage.py", "child if parent.member is None", "() if parent.member is None", "mswag_draws"),
    "identical members": ("core/lineage.py", "derived_seed(sweep_seed, member, method)", "derived_seed(sweep_seed, method)", "test_de_is or mswag_draws"),
    "overlapping members": ("core/lineage.py", "derived_seed(sweep_seed, member, method)", "derived_seed(sweep_seed + sum(member), method)", "never_overlap"),
    "one member's moments for all": ("neural/ensembles.py", "member.draws(", "state.parents[0].draws(", "test_de_is or mswag_draws"),
    "averaged logits": ("core/averaging.py", "total + draw.weight * moments", "(count + 1) * (total.log().nan_to_num(neginf=0) + moments.log()).div(count + 1).softmax(-1)", "not_logits"),
    "entropy weighted wrongly": ("neural/livi/inference.py", "self.temperature * self._entropy", "self.temperature * 3 * self._entropy", "test_livi"),
    "s for s squared": ("neural/livi/implicit.py", "image.square().sum() + sigma**2", "image.norm() + sigma**2", "smallest_singular"),
    "LOBPCG stopped early": ("neural/livi/implicit.py", "range(iterations)", "range(1)", "smallest_singular"),
    "a GGN without the Hessian": ("networks/targets/classification.py", "vectors * values.clamp(min=0).sqrt()[:, None]", "vectors", "dl_inverts"),
    "a Gaussian NLL with no half": (REGRESSION, ".square() / 2 - noise.log()", ".square() - noise.log()", "closed_form and sgld"),
    "the noise's variance in the GGN's root": (REGRESSION, "(1 / self.finish(outputs)", "(1 / self.finish(outputs).square()", "closed_form and lll"),
    "the noise of the training images": ("neural/sgd.py", "fit_link(context, network.eval())", "network.eval()", "does_not_collapse"),
    "a step size that ignores the noise": (SAMPLERS, "lr_scale / steepness", "lr_scale", "no_noise_do_not"),
    "precision for variance": (LAPLACE, "(diagonal + precision).rsqrt()", "(diagonal + precision).sqrt()", "dl_inverts"),
    "Kronecker covariance for its root": (LAPLACE, "exponent=-0.5", "exponent=-1", "kfl_equals"),
    "Kronecker inputs summed twice": (KRONECKER, "inputs[name] / positions[name]", "inputs[name]", "kfl_has"),
    "a position encoding in kfl": (KRONECKER, " if two[name] == 2 * size", "", "kfl_covers"),
    "gradients after an in-place layer": (KRONECKER, "return output.clone()", "return output", "kfl_has"),
    "no prior outside the subspace": (LAPLACE, "return noise * precision**-0.5 + vectors", "return vectors", "ll_keeps"),
    "the smallest variances": (LAPLACE, "variance.topk(", "(-variance).topk(", "sl_inverts"),
    "sampled weights, not linearised": (LAPLACE, "partial(linearised, weights, drawn)", "lambda x: torch.stack([logits := weights.network(x), *(torch.func.functional_call(weights.network, {n: w + offset[n] for n, w in weights.tensors.items()}, (x,)) - logits for offset in drawn)])", "through_the_linearised"),
    "the prior tuned on training labels": (LAPLACE, "torch.cat([y for _, y in context.monitored.batches()])", "context.train.labels.repeat(2)[: len(context.validation)]", "prior_is_wide"),
    "a mass in the drift alone": ("neural/hmc.py", "momentum - sizes / 2 * gradient\n        proposal", "momentum - size / 2 * gradient\n        proposal", "test_hmc_recovers"),
    "swa with sgd's weights": ("neural/controls.py", 'Weights(network).load(swag["moments"]["mean"])', "pass", "test_swa_is"),
    "swa with stale BatchNorm": ("neural/controls.py", "if batch_norms(network)", "if False", "test_swa_is"),
    "sgd_long from a new network": ("neural/controls.py", "starting_network(context),", "context.new_network(),", "test_sgd_long_takes"),
    "sgd_long with sgd's epochs": ("neural/controls.py", "epochs=self.epochs, ", "", "test_sgd_long_takes"),
    "snapshots with noise": (SAMPLERS, "= temperature, float(", "= temperature or 0.3, float(", "snapshots_settle"),
    "weight decay as a precision": ("training/prior.py", " * images * is_prior", " * is_prior", "sgds_prior_is"),
    "no Metropolis step": ("neural/hmc.py", "torch.rand(()) < acceptance", "True", "metropolis"),
    "squared gradients for the Hessian": (IVON, "gradient * self._noise / self.deviation()", "gradient.square()", "ivon_reaches"),
    "no 1/N in ivon's variance": (IVON, "temperature / images", "temperature", "ivon_reaches"),
    "no prior in ivon's curvature": (IVON, "self.deviation() + self._decay", "self.deviation()", "ivon_reaches"),
    "no prior in ivon's step": (IVON, "(unbiased + self._decay * self.mean)", "unbiased", "ivon_reaches"),
    "Adam's square root": (IVON, "self.mean) / curvature", "self.mean) / curvature.sqrt()", "ivons_first"),
    "no correction of the running mean": (IVON, '(1 - self._momentum ** group["steps"])', "1", "ivons_first"),
    "no term that keeps h positive": (IVON, "change + change.square() / (2 * curvature)", "change", "ivons_variances"),
    "vbll's KL over the batch size": (VBLL, "1 / len(features)", "1 / _BATCH", "test_vbll"),
    "the package's scale for the prior's variance": (VBLL, "width / (2 * prior)", "1 / prior", "test_vbll"),
    "vbll's variance for its deviation": (VBLL, '"deviation": weights.scale', '"deviation": weights.var', "test_vbll"),
    "no logit noise": (VBLL, '+= posterior["noise"] *', "+= 0 *", "test_vbll"),
    "vbll's mean alone": (VBLL, "(-1) ** sample *", "0 *", "test_vbll"),
    "one view many times": (TTA, "views[number](inputs)", "views[0](inputs)", "tta_averages"),
    "no plain view": (TTA, "[(0.0, 0.0), *itertools", "[*itertools", "tta_averages"),
    "mirrored top to bottom": (TTA, '"horizontal": [(), (3,)]', '"horizontal": [(), (2,)]', "tta_averages"),
    "edges that wrap around": (VIEWS, ".clamp(0, side - 1)", " % side", "tta_averages"),
    "a move of no pixels": (VIEWS, "max(1, round(side * abs(share)))", "round(side * abs(share))", "tta_averages"),
    "added votes shared equally": (SMOOTHING, "counts / counts.sum()", "np.ones(len(counts)) / len(counts)", "m_estimate"),
    "added votes against one real vote": (SMOOTHING, 'self.votes(parts["estimator"])', "1", "m_estimate"),
}  # fmt: skip


@pytest.mark.parametrize("mistake", MISTAKES)
def test_each_mistake_still_has_one_place_in_the_source(mistake):
    name, right, _, _ = MISTAKES[mistake]
    assert (CHECKOUT / "methods" / name).read_text().count(right) == 1


@pytest.mark.slow
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_planted_mistake_is_caught(mistake, tmp_path):
    name, right, wrong, tests = MISTAKES[mistake]
    file = shutil.copytree(CHECKOUT / "methods", tmp_path / "uqsweep" / "methods") / name
    file.write_text(file.read_text().replace(right, wrong))
    places = ["tests/methods", "tests/orchestrator/planning/test_plan.py"]
    paths = filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")])
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-xq",
            "--tb=line",
            "-p",
            "no:cacheprovider",
            "-k",
            tests,
            *places,
        ],
        cwd=CHECKOUT,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stdout
    # A wrong number must be what failed, and not a crash.
    assert (
        "assert" in done.stdout.lower()
        or "Diverged" in done.stdout
        or "KeyError: 'body" in done.stdout
    ), done.stdout
