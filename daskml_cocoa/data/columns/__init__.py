"""The one reader of a table's columns, for every estimator.

`read` says what one partition of a column holds, and `summary` what all of them hold together.
`spelling` tells which text stands for numbers or dates, and `vocabulary` which values are the same
level. The trees' `Schema` and the encoder's `Encoding` are two policies over those summaries.
pandas is imported only on use.
"""
