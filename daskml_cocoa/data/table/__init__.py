"""From a table of any types to a matrix, for `TableEncoder`.

`summary` counts what a partition holds, `survey` merges those counts on the workers, `learning`
makes an `Encoding` of the totals, and that encodes rows. `times` gives the trees their dates.
pandas is imported only on use.
"""
