"""Protocols that learn a distribution."""
