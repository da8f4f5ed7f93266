"""Methods that minimise a loss over the players' rows. See docs/optimization.md."""
