"""Models as ONNX graphs, which read a table's columns as `predict` does."""
