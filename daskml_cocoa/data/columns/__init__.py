"""The one reader of a table's columns, for every estimator.

`read` says what one partition of a column holds, and `summary` what all of them hold together.
`spelling` tells which text stands for numbers or dates, `levels` which values are the same level,
and `vocabulary` which of a model's levels that is. The trees' `Schema` and the encoder's `Encoding`
are two policies over the summaries. pandas is imported only on use.
"""
