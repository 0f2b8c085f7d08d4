"""The gin files that ship with tfa_ext."""
