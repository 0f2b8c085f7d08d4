"""TF-Agents' own binaries, as installed, with the agent or the driver swapped for ours."""

import tfa_ext._libraries  # noqa: F401
