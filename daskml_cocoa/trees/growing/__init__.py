"""Growing one tree from the rows' gradients."""
