"""Studies of many runs: cost searches, sweeps, their store and reports, and the meter."""
