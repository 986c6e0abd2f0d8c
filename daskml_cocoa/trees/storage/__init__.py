"""How a block's features are binned and kept."""
