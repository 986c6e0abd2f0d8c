"""Delayed block proximal gradient.

In a step, the server of one range sums the blocks' gradients and curvatures, and takes a proximal
Newton step on each weight. The intercept moves too, so that the mean margin does not change, which
keeps delayed steps stable. A round is a few passes over the ranges and then the gap, and is undone
if it raises the objective. If a worker dies, replicas take over its ranges and the round starts
again from the current weights.
"""
