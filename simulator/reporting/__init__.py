"""Conversion of results to charts: results → `Record`s → `Chart` → Matplotlib figure."""
