"""The one line that tells a user why a first call is slow."""

import logging
from functools import cache

logger = logging.getLogger("daskml_cocoa.compiling")


@cache
def announce() -> None:
    logger.warning(
        "daskml-cocoa is compiling its kernels, which takes some seconds, once on each machine. "
        "`python -m daskml_cocoa.warm` does it in advance."
    )
