"""Tells Slack and webhooks of requests, answers and incidents. It is loaded only where `notify` is set."""
