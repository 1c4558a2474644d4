"""Reads configuration files into a checked rulebook."""
