"""One run: executing an experiment, scoring it, and its result, transcript and identity."""
