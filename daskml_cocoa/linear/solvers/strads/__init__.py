"""STRADS and Shotgun.

Correlated features that move at once lose the product of their changes and their correlation. So
each block takes its moves in order of gain, and drops any that would lose over half of its gain to
those already taken. The same rule then decides between the blocks. A dropped feature keeps its
priority, so it is soon drawn again.

The published STRADS instead drops one feature of each pair whose correlation exceeds a threshold.
Testing a move against the sum of the others needs no threshold, costs one product for each move and
not for each pair, and catches many weak correlations that add up.

Without that control, a failed step halves the batch. With it, or with one feature in a block, the
cause must be the loss's curvature, so the moves are halved instead.
"""
