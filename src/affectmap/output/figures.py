"""The style that all figures share. Nothing here uses pyplot or needs a display."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from affectmap.utils.files import StrPath, atomic_write

# From Okabe and Ito's and Tol's palettes for color-blind readers. Words use `palette` instead.
SERIES_COLORS = (
    "#D55E00",
    "#0072B2",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#882255",
    "#56B4E9",
    "#999933",
)
SERIES_MARKERS = ("^", "o", "s", "D", "v", "P", "X", "*")
TEXT_COLOR = "#1C2228"
AXIS_COLOR = "#737D87"
GRID_COLOR = "#E3E7EB"

_NO_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_STYLE = {
    "axes.edgecolor": AXIS_COLOR,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "figure.labelsize": 9,
    "font.size": 9,
    "grid.color": GRID_COLOR,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # TrueType, since publishers reject Type 3 fonts.
    "savefig.dpi": 150,
    "svg.fonttype": "none",  # Text stays editable, and the viewer finds fonts for any script.
    "svg.hashsalt": "affectmap",  # The same figure gives the same bytes.
    "text.color": TEXT_COLOR,
    "text.parse_math": False,  # A word may hold dollar signs.
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
}


@contextmanager
def use_figure_style() -> Iterator[None]:
    """Apply the shared style, whatever the user's Matplotlib settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def to_svg(figure: Figure) -> bytes:
    """Return the figure as an SVG file."""
    return encode_figure(figure, "svg")


def save_figure(figure: Figure, path: StrPath, format_name: str) -> None:
    """Write the figure atomically, as `png`, `svg` or `pdf`."""
    with atomic_write(path) as temporary:
        temporary.write_bytes(encode_figure(figure, format_name))


def encode_figure(figure: Figure, format_name: str, *, exact_size: bool = False) -> bytes:
    """Return the figure as a file's bytes, which are the same for the same figure.

    Args:
        figure: The figure.
        format_name: `png`, `svg` or `pdf`.
        exact_size: Keep the figure's size and resolution, instead of cropping it to its content.
    """
    file = io.BytesIO()
    geometry: dict[str, Any] = {"dpi": "figure"} if exact_size else {"bbox_inches": "tight"}
    with use_figure_style():
        figure.savefig(file, format=format_name, metadata=_NO_DATE.get(format_name), **geometry)
    return file.getvalue()
