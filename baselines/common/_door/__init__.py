"""The rules for all that an environment gives: convert what is unambiguous, copy what is kept, refuse the rest."""
