"""Draws the pictures of docs/plots.md into docs/figures, by running that page's own code."""

import re
from contextlib import chdir
from pathlib import Path

import matplotlib as mpl
from PIL import Image

DOCS = Path(__file__).resolve().parents[1]


def main() -> None:
    page = (DOCS / "plots.md").read_text(encoding="utf-8")
    code = "".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    with chdir(DOCS / "figures"), mpl.rc_context({"savefig.dpi": 85}):
        exec(code, {})
    for path in (DOCS / "figures").glob("*.png"):  # a palette makes each a third of the size
        with Image.open(path) as picture:
            smaller = picture.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
        smaller.save(path, optimize=True)


if __name__ == "__main__":
    main()
