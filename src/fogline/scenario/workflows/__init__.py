"""Kinds of task that are graphs of steps: their keys, their files, and what a seed draws of them."""
