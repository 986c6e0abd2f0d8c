"""From a table of any types to a matrix, for `TableEncoder`.

`survey` merges the partitions' summaries on the workers, `learning` makes an `Encoding` of the
totals, `matrix` encodes rows by it, and `layout` says what each feature means. `words`, `splines`
and `interactions` each serve one kind of feature.
"""
