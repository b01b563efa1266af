"""A task's life. Only this package moves a task from one stage to another.

Numba drops each branch on `options is None` when it compiles, so a plain star pays for none of them.
"""
