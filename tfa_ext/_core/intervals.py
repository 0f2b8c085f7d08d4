"""95% confidence intervals."""

import numpy as np
import scipy


def half_interval(values: np.ndarray) -> np.ndarray:
    """Half the width of Student's interval for the mean of at least two values, [N, ...]."""
    return student_quantile(len(values) - 1) * values.std(0, ddof=1) / np.sqrt(len(values))


def student_quantile(freedom: int) -> float:
    return float(scipy.special.stdtrit(freedom, 0.975))


def interquartile_mean(scores: np.ndarray) -> tuple[float, float, float]:
    """The mean of the middle half, and the ends of its percentile bootstrap interval.

    See Agarwal et al. (2021), Deep Reinforcement Learning at the Edge of the Statistical Precipice.
    """
    drawn = np.random.default_rng(0).choice(np.sort(scores), (2000, len(scores)))
    low, high = np.quantile(scipy.stats.trim_mean(drawn, 0.25, axis=1), [0.025, 0.975])
    return float(scipy.stats.trim_mean(scores, 0.25)), float(low), float(high)


def probability_of_improvement(ours: np.ndarray, theirs: np.ndarray) -> float:
    """That one of our scores is above one of theirs. A tie counts half."""
    return float(np.mean(np.sign(np.subtract.outer(ours, theirs))) + 1) / 2
