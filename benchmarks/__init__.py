"""Speed, score and exploration measurements. Run each as `python -m benchmarks.NAME`."""
