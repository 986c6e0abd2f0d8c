"""Long-lived objects on the workers, for the parameter server."""
