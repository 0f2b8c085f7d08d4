"""A business's own table: reading it as it is, and writing decisions back into it."""

import tfa_ext._libraries  # noqa: F401

from tfa_ext.data import sources

sources.require_libraries()
