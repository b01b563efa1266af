"""Users' own policies and rewards: compiled where Numba can, and else run as plain Python."""
