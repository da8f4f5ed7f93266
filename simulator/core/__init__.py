"""Protocols, tasks, and the two ends of a link. Nothing here knows where it runs."""
