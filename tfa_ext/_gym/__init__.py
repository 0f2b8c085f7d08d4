"""Steps Gymnasium environments. Nothing here imports TensorFlow, so workers start quickly."""
