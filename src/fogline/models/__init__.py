"""What really happens to tasks. No model knows of another, of the engine, or of any policy."""
