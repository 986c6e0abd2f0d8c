"""Writing a file so that a reader, or a crash, finds the old one or the new."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def replacing(target: Path, prefix: str = "") -> Iterator[IO[bytes]]:
    """Until it is whole, the file is beside its target, named `{prefix}.*.partial`."""
    partial = target.with_name(f"{prefix}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
