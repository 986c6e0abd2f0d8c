"""What solvers share, by how the data is split.

With a free intercept, the lower bound needs duals that sum to zero. By columns, the leader has the
margins, and ensures this by fitting the intercept exactly. By rows, it works out from the blocks'
sums how to mix the duals with those of a constant prediction, and the blocks evaluate that mixture
in their next pass.
"""
