"""What compiled code is written with. It knows nothing of fog."""
