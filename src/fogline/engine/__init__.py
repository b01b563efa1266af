"""The one loop that plays tasks through the models, and asks policies what to do with them."""
