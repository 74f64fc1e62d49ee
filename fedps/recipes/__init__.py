"""Recipe files, their steps, and a client's file as a recipe reads it."""
