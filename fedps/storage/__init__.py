"""The saved-file format, which is also the broadcast. Internal."""
