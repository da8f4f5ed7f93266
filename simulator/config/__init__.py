"""Settings, installed names, and the loading of users' source files."""
