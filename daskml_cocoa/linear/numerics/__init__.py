"""The numerical methods that several solvers share. Nothing here knows of any solver."""
