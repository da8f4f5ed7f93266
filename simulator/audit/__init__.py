"""Evidence that a tally is honest: replaying transcripts and checking strategies."""
