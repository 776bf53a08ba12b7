"""Many runs from one command: a grid of settings, times seeds."""
