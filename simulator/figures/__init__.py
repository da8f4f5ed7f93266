"""Matplotlib drawing. It has no knowledge of runs or studies; `simulator.reporting` has."""
