"""Speed and accuracy beside peers. Run a module with `python -m benchmarks.<name>`."""
