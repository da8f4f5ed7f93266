"""The protocols that ship with bittally, written against the public API like anyone's."""
