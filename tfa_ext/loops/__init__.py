"""Collection, the update schedule, and the loops that alternate the two."""

import tfa_ext._libraries  # noqa: F401
