"""The mathematics: arrays in, arrays out. Nothing here reads a file or starts a worker."""
