"""One run: simulated clients preprocess their rows, and then train a model together."""
