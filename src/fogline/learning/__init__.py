"""Perceptron, deep Q-learning, Q tables and their files. It knows nothing of fog."""
