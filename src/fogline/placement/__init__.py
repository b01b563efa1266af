"""Which machine runs each task: what is believed of the fleet, and the policies."""
