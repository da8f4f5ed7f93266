"""Mathematics about runs: lower bounds, the information meter and the time model."""
