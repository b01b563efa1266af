"""Trying out a plan for workflows, on declared figures, in a network of its own that works as the real one.

A policy asks for it. It begins from the present, takes links' rates and other tasks' transfers to stay as
they are, and sees nothing of the future.
"""
