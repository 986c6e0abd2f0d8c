"""From a table of any types to a matrix, for `TableEncoder`.

`survey` merges the partitions' summaries on the workers, `learning` makes an `Encoding` of the
totals, and `matrix` encodes rows by it. `words` hashes and counts the words of free text.
"""
