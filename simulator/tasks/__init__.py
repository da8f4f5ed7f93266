"""The problems that ship with bittally."""
