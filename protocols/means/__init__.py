"""Protocols that estimate the mean of the players' vectors."""
