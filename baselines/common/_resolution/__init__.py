"""From what a user names to what runs: the algorithm, its complete settings, and their record."""
