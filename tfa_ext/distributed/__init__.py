"""One learner, one Reverb server and many actors. `supervisor` and `isolation` need no TensorFlow."""
