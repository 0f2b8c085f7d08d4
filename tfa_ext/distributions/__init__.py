"""Action distributions, and the only code that knows what a mask means."""

import tfa_ext._libraries

from tfa_ext.distributions.families import Beta, Categorical, Gaussian, SquashedGaussian
from tfa_ext.distributions.joint import ActionDistribution
from tfa_ext.distributions.layout import ActionLayout, Packed
from tfa_ext.distributions.masks import MASK_KEY, find_splitter, leaf_masks, split_mask
