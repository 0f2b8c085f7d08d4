"""One learner, one Reverb server and many actors."""
