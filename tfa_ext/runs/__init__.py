"""Run folders. `results` and `stored_settings` load without TensorFlow."""
