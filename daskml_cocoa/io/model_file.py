"""The container of a saved model: a ZIP archive of `model.json` and `.npy` arrays.

docs/formats.md specifies it. `values.py` says what may stand in the JSON.
"""

import json
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import IO

from daskml_cocoa._files import File, StorageOptions, reading, replacing, shown
from daskml_cocoa._migrations import VERSION
from daskml_cocoa._typing import Array

from . import archive
from .values import Json

FORMAT = "daskml-cocoa model"
DOCUMENT = "model.json"
_ZIP_MAGIC = b"PK\x03\x04"


def write(
    path: File,
    document: dict[str, Json],
    arrays: Sequence[Array],
    storage_options: StorageOptions = None,
    private: bool = False,
) -> None:
    header = {"format": FORMAT, "version": VERSION, "n_arrays": len(arrays)}
    with (
        replacing(path, storage_options, private) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as entries,
    ):
        with entries.open(DOCUMENT, "w") as entry:
            entry.write(json.dumps(header | document, allow_nan=False).encode())
        for index, array in enumerate(arrays):
            archive.write_array(entries, f"{index}.npy", array)
        # A huge model of zeros would pack beyond the reader's limit, which counts the padding too.
        if (lacking := archive.least_size(entries) - file.tell()) > 0:
            entries.writestr("padding", bytes(lacking + lacking // 50), zipfile.ZIP_STORED)


def read(
    path: File, storage_options: StorageOptions = None, max_bytes: int | None = None
) -> tuple[dict[str, Json], list[Array]]:
    """Return the document and its arrays, or raise `ValueError` saying what the file is."""
    foreign = ValueError(
        f"{shown(path)} is not a daskml-cocoa model file. Give a file written by save_model."
    )
    with reading(path, storage_options) as file:
        if (content := _fetch_archive(file)) is None:
            raise foreign
    with refusing_damage(path):
        entries = archive.opened(content, max_bytes)
        has_document = DOCUMENT in entries.namelist()
        document = json.loads(archive.read_bytes(entries, DOCUMENT)) if has_document else {}
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise foreign
    version, n_arrays = document.get("version"), document.get("n_arrays")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{shown(path)} has model format version {version}, which is newer than version "
            f"{VERSION}, the one that this release reads. Upgrade daskml-cocoa."
        )
    with refusing_damage(path):
        if not (type(version) is int and version >= 1 and type(n_arrays) is int):
            raise ValueError("its version or its number of arrays is not a count")
        return document, [archive.read_array(entries, f"{n}.npy") for n in range(n_arrays)]


def _fetch_archive(file: IO[bytes]) -> BytesIO | None:
    """A copy, as a stream may not seek, and a failure to fetch it is no damage to the file."""
    start = file.read(len(_ZIP_MAGIC))
    if not _ZIP_MAGIC.startswith(start):
        return None
    content = BytesIO()
    content.write(start)
    shutil.copyfileobj(file, content)
    return content


@contextmanager
def refusing_damage(path: File) -> Iterator[None]:
    """Report any failure to make sense of the file's content as damage to the file."""
    try:
        yield
    except ImportError:
        raise
    except archive.TooLarge as error:
        raise ValueError(
            f"{shown(path)} is too large to load: {error}. If you trust the file and have the "
            "memory, give load_model that size as max_bytes."
        ) from None
    except Exception as error:  # zipfile, zlib, json and NumPy raise a dozen kinds between them
        raise ValueError(
            f"{shown(path)} is a truncated or damaged model file ({type(error).__name__}: "
            f"{error}). Copy it again, or save the model again."
        ) from error
