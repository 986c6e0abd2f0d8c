"""What solvers share, by how the data is split."""
