"""Using a saved model: rebuilding it with its environment, scoring it and watching it play."""
