"""From what users bring to labelled rows that can be read by block."""
