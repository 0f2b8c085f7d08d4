"""95% confidence intervals."""

import numpy as np
import scipy


def half_interval(values: np.ndarray) -> np.ndarray:
    """Half the width of Student's interval for the mean of at least two values, [N, ...]."""
    return student_quantile(len(values) - 1) * values.std(0, ddof=1) / np.sqrt(len(values))


def student_quantile(freedom: int) -> float:
    return float(scipy.special.stdtrit(freedom, 0.975))
