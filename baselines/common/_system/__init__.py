"""What the library asks of the machine: files, memory, signals, imports, the launcher and random streams."""
