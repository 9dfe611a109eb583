"""Each word's color and marker, shared by the figures and the web page."""

import zlib
from collections.abc import Iterable

# From Okabe and Ito's and Tol's palettes for color-blind readers.
WORD_COLORS = (
    "#D55E00",
    "#009E73",
    "#77818B",
    "#0072B2",
    "#C4609A",
    "#B98200",
    "#5B45B0",
    "#882255",
)
# Matplotlib markers. Seven markers and eight colors give 56 distinct pairs.
WORD_MARKERS = ("^", "o", "s", "D", "v", "*", "X")

_FIXED_INDICES = {
    "angry": 0,
    "happy": 1,
    "neutral": 2,
    "sad": 3,
    "disgusted": 4,
    "surprised": 5,
    "fearful": 6,
}


def assign_style_indices(words: Iterable[str]) -> dict[str, int]:
    """Give each word a distinct style index, whatever the order of `words`.

    The seven basic emotions have fixed indices. Any other word starts from a hash of its name, so
    it keeps its index unless another word has taken it. Up to eight words get distinct colors.

    Returns:
        Each word's index. Its color is `WORD_COLORS[index % 8]`, its marker
        `WORD_MARKERS[index % 7]`.
    """
    names = list(dict.fromkeys(words))
    indices = {word: _FIXED_INDICES[word] for word in names if word in _FIXED_INDICES}
    free_indices = [index for index in range(len(WORD_COLORS)) if index not in indices.values()]
    for word in sorted(set(names) - indices.keys()):
        if not free_indices:
            indices[word] = len(indices)
            continue
        preferred = zlib.crc32(word.encode(errors="replace")) % len(WORD_COLORS)
        indices[word] = min(free_indices, key=lambda index: (index - preferred) % len(WORD_COLORS))
        free_indices.remove(indices[word])
    return {word: indices[word] for word in names}


def assign_word_colors(words: Iterable[str]) -> dict[str, str]:
    """Return each word's color, as `#RRGGBB`."""
    indices = assign_style_indices(words)
    return {word: WORD_COLORS[index % len(WORD_COLORS)] for word, index in indices.items()}


def assign_word_markers(words: Iterable[str]) -> dict[str, str]:
    """Return each word's Matplotlib marker."""
    indices = assign_style_indices(words)
    return {word: WORD_MARKERS[index % len(WORD_MARKERS)] for word, index in indices.items()}
