"""From a statistic to its p-value. Arrays go in and numbers come out; nothing here reads a file."""
