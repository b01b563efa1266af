"""Gymnasium environments on the same cores and worlds as `compare`."""
