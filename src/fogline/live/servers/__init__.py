"""Model servers: their two APIs, and all that fogline finds out about them."""
