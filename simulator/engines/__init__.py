"""Engines move frames between the referee and the players. They hold no counting logic."""
