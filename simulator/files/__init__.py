"""Readers for the user's data: files, bundled sets and Python objects. See docs/data-files.md."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
