"""How `adaptive` plans a workflow: it makes several plans, rehearses each, and improves the best.

A rehearsal shares links as the network does, so it counts what HEFT leaves out. HEFT's own plan is among
those that are tried. When true times depart from the plan, what is left of it is planned again.
"""
