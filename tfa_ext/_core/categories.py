"""Which arrays are images, and which hold categories."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_WIDEST_ONE_HOT_SCALAR = 2**16
_WIDEST_ONE_HOT_VECTOR = 2**11


def is_image(shape: Sequence[int], dtype: Any) -> bool:
    """Rank 3 with two sides of at least 3, or rank-2 uint8 with sides of at least 16."""
    sizes = sorted(shape)
    if len(sizes) == 2:
        return dtype == np.uint8 and sizes[0] >= 16
    return len(sizes) == 3 and sizes[1] >= 3 and shape[1] >= 3


def value_count(low: Any, high: Any) -> int:
    """How many integers the widest entry can take."""
    return int((np.asarray(high, np.float64) - low).max(initial=0)) + 1


def category_count(shape: Sequence[int], dtype: Any, low: Any, high: Any) -> int | None:
    """The one-hot width of each entry of a bounded array, or None if they are magnitudes."""
    if not np.issubdtype(dtype, np.integer) or is_image(shape, dtype):
        return None
    count, entries = value_count(low, high), math.prod(shape)
    if entries == 1:
        return count if count <= _WIDEST_ONE_HOT_SCALAR else None
    is_category = count > 2 and dtype != np.uint8
    return count if is_category and count * entries <= _WIDEST_ONE_HOT_VECTOR else None
