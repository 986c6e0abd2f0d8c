"""What a worker keeps on its local disk."""
