"""What the planners of workflows are made of: declared times, a calendar of slots, and list scheduling."""
