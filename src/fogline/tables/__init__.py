"""Tables as people really save them, read into checked columns. It knows nothing of fog."""
