"""Growing one tree from the rows' gradients.

One thread with its rows in memory grows a whole tree in one compiled call. Several threads or
workers run the same kernels, but stop where they must wait for each other. Pages on disk are mapped
only while they are used, so Python makes their calls one by one.
"""
