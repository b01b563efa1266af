"""A grid of scenarios, by policies and seeds: on threads or a cluster, and able to resume."""
