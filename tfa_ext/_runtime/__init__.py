"""How TensorFlow is called and compiled on this machine."""
