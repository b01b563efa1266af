"""A resource manager for the network's edge."""

__version__ = "0.1.0"
