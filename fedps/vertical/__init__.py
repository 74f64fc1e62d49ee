"""The vertical layout, in which clients hold different columns of the same rows. Internal."""
