"""Metrics, as summaries of blocks of rows that add up to the summary of all the rows."""
