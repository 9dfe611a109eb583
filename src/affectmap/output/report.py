"""The base class of results that are written as a report."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from affectmap.output.destination import REPORT_FORMATS, choose_format, guard_output
from affectmap.output.document import Section, render_json, render_page, render_text
from affectmap.utils.files import StrPath, write_text


class Report(ABC):
    """A result that renders as text, JSON or HTML. `str` gives the text.

    Attributes:
        formats: The formats that `write` accepts.
    """

    formats: ClassVar[Sequence[str]] = REPORT_FORMATS

    def write(
        self, path: StrPath | None, *, output_format: str | None = None, overwrite: bool = False
    ) -> None:
        """Write, atomically, what the command of the same name writes.

        Args:
            path: The file, or None for standard output.
            output_format: One of `formats`. The default follows the extension of `path`.
            overwrite: Whether to replace a file that may hold manual work.

        Raises:
            InputError: The format is unknown, or `path` is an input or may hold manual work.
        """
        output = None if path is None else Path(path)
        output_format = choose_format(output_format, output, self.formats)
        self._protect_inputs(output)
        with guard_output(output, overwrite=overwrite):
            self._write_format(output, output_format)

    def render(self, output_format: str = "table") -> str:
        """Return the report as `table` (plain text), `json` or `html` (with figures).

        Raises:
            InputError: `output_format` is none of these.
        """
        output_format = choose_format(output_format, None, REPORT_FORMATS)
        if output_format == "json":
            return render_json(self._make_json_object())
        is_html = output_format == "html"
        sections = [section for section in self._make_sections(is_html) if section.blocks]
        return (render_page if is_html else render_text)(*self._format_header(), sections)

    def __str__(self) -> str:
        return self.render()

    def _write_format(self, output: Path | None, output_format: str) -> None:
        if output:
            write_text(output, self.render(output_format))
        else:
            sys.stdout.write(self.render(output_format))

    @abstractmethod
    def _protect_inputs(self, output: Path | None) -> None:
        """Raise `InputError` if `output` is a file that the result was computed from."""

    @abstractmethod
    def _make_json_object(self) -> dict[str, Any]: ...

    @abstractmethod
    def _format_header(self) -> tuple[str, str]:
        """Return the title and the opening paragraph."""

    @abstractmethod
    def _make_sections(self, has_pictures: bool) -> list[Section]:
        """Return the sections. Matplotlib is slow to import, so only `has_pictures` does."""
