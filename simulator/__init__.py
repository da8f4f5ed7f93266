"""bittally: simulate distributed protocols and count every bit that they send.

Public are the names in `__init__.pyi` and the modules of `simulator.tasks`. The names load on
first use, which keeps `bittally --help` quick.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
