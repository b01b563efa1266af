"""Places: a scenario's locations and links, and where its devices are over time."""
