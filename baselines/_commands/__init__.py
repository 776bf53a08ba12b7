"""What the commands share: flags, help, and errors without tracebacks."""
