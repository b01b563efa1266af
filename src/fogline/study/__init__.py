"""The jobs that users ask for: compare, train, reproduce."""
