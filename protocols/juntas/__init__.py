"""Learning and testing distributions that depend on few of their bits."""
