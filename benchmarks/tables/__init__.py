"""Benchmarks of the whole job on a table, and of predicting one row."""
