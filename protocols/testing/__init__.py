"""Protocols that test a distribution for uniformity, identity or closeness."""
