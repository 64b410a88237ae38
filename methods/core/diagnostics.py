"""Has a sampler mixed? Split R-hat and effective sample size (Gelman et al., BDA3, 11.4-11.5)."""

import numpy as np

LEAST_DRAWS = 4


def split_rhat(traces: np.ndarray) -> np.ndarray:
    """One value for each quantity in `traces`, which is chains × draws × quantities."""
    within, pooled = _variances(_halves(traces))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(pooled / within)


def effective_sample_size(traces: np.ndarray) -> np.ndarray:
    halves = _halves(traces)
    chains, draws, _ = halves.shape
    _, pooled = _variances(halves)
    variogram = np.array(
        [np.mean((halves[:, lag:] - halves[:, : draws - lag]) ** 2, (0, 1)) for lag in range(draws)]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        correlation = 1 - variogram / (2 * pooled)
    # Geyer's rule: sum neighbouring pairs for as long as they stay positive and falling.
    pairs = correlation[0 : draws - 1 : 2] + correlation[1:draws:2]
    time = 2 * np.maximum(np.minimum.accumulate(pairs), 0).sum(0) - 1
    return chains * draws / np.maximum(time, 1)


def _halves(traces: np.ndarray) -> np.ndarray:
    half = traces.shape[1] // 2
    return np.concatenate([traces[:, :half], traces[:, -half:]])


def _variances(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    draws = chains.shape[1]
    within = chains.var(axis=1, ddof=1).mean(0)
    return within, within * (draws - 1) / draws + chains.mean(1).var(axis=0, ddof=1)
