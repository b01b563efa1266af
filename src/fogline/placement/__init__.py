"""Which machine runs each task: what is known of the fleet, the policies, the simulated world."""
