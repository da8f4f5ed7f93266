"""Locally private surveys: frequency oracles and heavy hitters."""
