"""Learning mixtures from snapshots, after Rabani, Schulman and Swamy (2014)."""
