"""What agents that learn action values from a replay have in common."""
