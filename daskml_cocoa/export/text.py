"""Matching text to levels in a graph, in every spelling that a `Vocabulary` accepts."""

import sys
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data.columns.vocabulary import fold

from .graph import MICROSOFT, Tensor

#: Stands for any character that no level has. Folding leaves no capitals, so none has this one.
_FOREIGN = "X"
_NOT_FOUND = -1


def match_exactly(text: Tensor, codes: Mapping[str, int], other: int) -> Tensor:
    return text.translate(_strings(codes), np.array([*codes.values()], np.int64), other)


def match_loosely(
    text: Tensor, codes: Mapping[str, int], folded: Mapping[str, int], other: int
) -> Tensor:
    """As `match_exactly`, but text that is not among `codes` is folded, and sought in `folded`.

    Folding takes a step for each character, so it is done once for each distinct stranger, and
    not at all for a batch that has none.
    """
    graph, found = text.graph, match_exactly(text, codes, _NOT_FOUND)
    folded = {unicodedata.normalize("NFD", key): code for key, code in folded.items()}
    lowest = found.apply("ReduceMin")

    def with_strangers() -> list[Tensor]:
        lost = found.equals(_NOT_FOUND).reshape(-1)
        strangers = text.reshape(-1).apply("Compress", lost)
        distinct, _, inverse = graph.node("Unique", [strangers], [object, np.int64, np.int64])
        own = match_exactly(_folded(distinct, {*"".join(folded)}), folded, other)
        rows = lost.apply("NonZero", dtype=np.int64).reshape(-1, 1)
        return [found.apply("ScatterElements", rows, own.apply("Gather", inverse).reshape(-1, 1))]

    return lowest.equals(_NOT_FOUND).apply(
        "If",
        dtype=np.int64,
        then_branch=graph.subgraph(with_strangers),
        else_branch=graph.subgraph(lambda: [found]),
    )


def _folded(texts: Tensor, alphabet: set[str]) -> Tensor:
    """`fold` of a vector of texts, decomposed, wherever that has only these characters.

    Decomposed, a text folds character by character. Only onnxruntime's own `Tokenizer` can take a
    text apart. The standard `StringNormalizer` needs a locale, which containers seldom have.
    """
    graph = texts.graph
    forms = {each: each for each in alphabet} | _changed_by_folding()
    forms = {k: form for k, form in forms.items() if form.isspace() or {*form} <= alphabet}
    spaces = [each for each, form in forms.items() if form.isspace()]
    characters = texts.apply("StringConcat", _strings([" "])).apply(  # so that none is empty
        "Tokenizer", domain=MICROSOFT, mark=0, mincharnum=1, pad_value=" ", separators=[""]
    )
    solid = match_exactly(characters, dict.fromkeys(spaces, 0), 1)
    before, after = (solid.apply("CumSum", 1, reverse=reverse) for reverse in (0, 1))
    pieces = characters.translate(_strings(forms), _strings(forms.values()), _FOREIGN)
    pieces = pieces.replace((before * after).equals(0), _strings([""]))

    def append(place: Tensor, going: Tensor, so_far: Tensor) -> list[Tensor]:
        return [going, so_far.apply("StringConcat", pieces.apply("Gather", place, axis=1))]

    # Not a `Scan`, which reuses its buffers: onnxruntime's `StringConcat` adds to what they hold.
    body = graph.subgraph(append, (np.int64, []), (bool, []), (object, [None]))
    nothing = graph.tensor(_strings([""])).apply("Expand", texts.length(0).reshape(1))
    return graph.node("Loop", [pieces.length(1), None, nothing], [object], body=body)[0]


@cache
def _changed_by_folding() -> dict[str, str]:
    """The folded and decomposed form of each space, and of each character that is not its own."""
    changed = [
        each
        for each in map(chr, range(sys.maxunicode + 1))
        if each.isspace() or each != each.casefold() or not unicodedata.is_normalized("NFKD", each)
    ]
    forms = fold([f"|{each}|" for each in changed])  # between bars, a space is not stripped
    pairs = zip(changed, forms, strict=True)
    return {each: unicodedata.normalize("NFD", form[1:-1]) for each, form in pairs}


def _strings(texts: Iterable[str]) -> Array:
    return np.array(list(texts), object)
