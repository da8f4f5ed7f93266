"""Code shared by the stored formats: SQLite access, environment records and upgrades."""
