"""What lets a fit outlive its workers, and its client."""
