"""The byte-level protocol between a server and its clients. Internal; it does no I/O."""
