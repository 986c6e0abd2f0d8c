"""What a user's input is: its conversion, its checks, and its chunks.

`Dataset` turns any input into the runtime's `Blocks`, and `map_rows` predicts on any input.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
