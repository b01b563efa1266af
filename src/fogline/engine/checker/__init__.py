"""What must be true of the world between any two events. `Plan(is_checked=True)` checks it after each.

It reads the models' tables in plain Python, and shares no code with what it checks.
"""
