"""The graph algorithms that come with the package."""
