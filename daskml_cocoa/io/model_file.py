"""The container of a saved model: a ZIP archive of `model.json` and `.npy` arrays.

docs/formats.md specifies it. `values.py` says what may stand in the JSON.
"""

import io
import json
import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from daskml_cocoa._files import replacing
from daskml_cocoa._typing import Array

FORMAT = "daskml-cocoa model"
VERSION = 1
DOCUMENT = "model.json"


def write(path: str | os.PathLike[str], document: dict[str, Any], arrays: Sequence[Array]) -> None:
    header = {"format": FORMAT, "version": VERSION, "n_arrays": len(arrays)}
    with (
        replacing(Path(path).resolve()) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        with archive.open(DOCUMENT, "w") as member:
            member.write(json.dumps(header | document, allow_nan=False).encode())
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], list[Array]]:
    """Return the document and its arrays, or raise `ValueError` saying what the file is."""
    foreign = ValueError(
        f"{path} is not a daskml-cocoa model file. Give a file written by save_model."
    )
    with open(path, "rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise foreign
        with refusing_damage(path):
            archive = zipfile.ZipFile(file)
            document = json.loads(archive.read(DOCUMENT)) if DOCUMENT in archive.namelist() else {}
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise foreign
        if document.get("version") != VERSION:
            raise ValueError(
                f"{path} has model format version {document.get('version')}, which is newer than "
                f"version {VERSION}, the one that this release reads. Upgrade daskml-cocoa."
            )
        with refusing_damage(path):
            # Reading a member whole verifies its checksum before NumPy believes its header.
            members = (archive.read(f"{index}.npy") for index in range(document["n_arrays"]))
            return document, [_native(np.lib.format.read_array(io.BytesIO(m))) for m in members]


@contextmanager
def refusing_damage(path: str | os.PathLike[str]) -> Iterator[None]:
    """Report any failure to make sense of the file's content as damage to the file."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:  # zipfile, zlib, json and NumPy raise a dozen kinds between them
        raise ValueError(
            f"{path} is a truncated or damaged model file ({type(error).__name__}: {error}). "
            "Copy it again, or save the model again."
        ) from error


def _native(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("="), copy=False)
