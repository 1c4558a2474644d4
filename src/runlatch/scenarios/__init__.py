"""Scenario files: calls, and the decisions expected of them. They play through any door."""
