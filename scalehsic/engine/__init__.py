"""Runs pure functions over keyed blocks, here or on a cluster. It knows no statistics."""
