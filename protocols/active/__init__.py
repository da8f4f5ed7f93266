"""Active learning of half-spaces. Subclass `CompressionScheme` for a method of your own."""

from protocols.active.scheme import CompressionScheme, Message, Oracle

__all__ = ["CompressionScheme", "Message", "Oracle"]
