"""Steps Gymnasium tasks. Nothing here imports TensorFlow, so worker processes start quickly."""
