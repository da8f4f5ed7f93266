"""The Ray engine. No other package imports Ray."""
