"""Each format is read back by a parser that shares no code with the library that wrote it."""

import html
import io
import os
import re
import time
from dataclasses import replace
from datetime import datetime, timedelta
from xml.etree import ElementTree

import av
import matplotlib.image
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import textgrid

from affectmap import FigureOptions, InputError, Result, Status
from affectmap.inputs.annotations.formats import read_annotations
from affectmap.output.timelines.formats import render

MARKUP = '<script>"é" & $x$ --> </script>'


def make_row(start, end, word, speaker=None, text=None, status=Status.OK):
    values = {"arousal": 0.75, "valence": 0.25, "dominance": 0.5}
    return Result(
        **{"file": "a.wav", "start": start, "end": end, "speaker": speaker, "text": text},
        **{"word": word, "confidence": 1.0, "probabilities": {word: 1.0}, "status": status},
        **values,
        intervals={name: (value - 0.1, value + 0.1) for name, value in values.items()},
    )


ROWS = [
    make_row(0.5, 2.0, "angry", "Åsa", MARKUP),
    make_row(1.5, 3.0, "sad", "Åsa", status=Status.UNSURE),
    Result(file="a.wav", start=3.0, end=4.0, speaker="Åsa", status=Status.NO_SPEECH),
    make_row(3700.125, 3701.0, MARKUP, "B<o>"),
]


def read_textgrid(content, directory):
    (directory / "read.TextGrid").write_bytes(content)
    grid = textgrid.TextGrid()
    grid.read(str(directory / "read.TextGrid"), round_digits=12)
    return grid


def list_intervals(tier):
    return [(each.minTime, each.maxTime, each.mark) for each in tier if each.mark]


def test_render_textgrid(tmp_path):
    grid = read_textgrid(render("textgrid", ROWS, 4000), tmp_path)
    assert grid.maxTime == 4000
    assert list_intervals(grid.getFirst("Åsa-emotion")) == [(0.5, 2, "angry")]
    assert list_intervals(grid.getFirst("Åsa-emotion-2")) == [(1.5, 3, "sad?")]
    assert list_intervals(grid.getFirst("Åsa-valence")) == [(0.5, 2, "0.250")]
    assert list_intervals(grid.getFirst("Åsa-text")) == [(0.5, 2, MARKUP)]
    assert list_intervals(grid.getFirst("B<o>-emotion")) == [(3700.125, 3701, MARKUP)]


def test_render_textgrid_keeps_the_source_boundaries(tmp_path):
    source_grid, turns, tones = (
        textgrid.TextGrid(maxTime=5),
        textgrid.IntervalTier("A"),
        textgrid.PointTier("tones"),
    )
    edges = [0, 0.123456789, 2, 2.1, 3, 4, 5]
    for start, end, mark in zip(edges, edges[1:], ["", 'é "x"', "uh", "", "", "b"], strict=False):
        turns.add(start, end, mark)
    tones.add(1, 'H"')
    source_grid.extend([turns, tones])
    source_grid.write(str(tmp_path / "a.TextGrid"))
    source = read_annotations(tmp_path / "a.TextGrid")[None].textgrid
    rows = [make_row(edges[1], 2, "sad", "A"), make_row(4, 5, "happy", "A")]
    copy = read_textgrid(render("textgrid", rows, 6, textgrid=source), tmp_path)
    assert copy.getNames() == ["A", "tones", "A-emotion", "A-arousal", "A-valence", "A-dominance"]
    assert list_intervals(copy[0]) == list_intervals(turns)
    assert [(point.time, point.mark) for point in copy[1]] == [(1, 'H"')]
    assert all([each.maxTime for each in tier] == edges[1:] for tier in [copy[0], *copy[2:]])
    assert [each.mark for each in copy[2]] == ["", "sad", "", "", "", "happy"]
    assert source.tierNames == ("A", "tones")


def test_render_eaf():
    root = ElementTree.fromstring(render("eaf", ROWS, 4000))
    slots = {s.get("TIME_SLOT_ID"): int(s.get("TIME_VALUE")) for s in root.iter("TIME_SLOT")}
    tiers = {
        tier.get("TIER_ID"): [
            (slots[each.get("TIME_SLOT_REF1")], slots[each.get("TIME_SLOT_REF2")], each[0].text)
            for each in tier.iter("ALIGNABLE_ANNOTATION")
        ]
        for tier in root.iter("TIER")
    }
    assert tiers["Åsa-emotion"] == [(500, 2000, "angry")]
    assert tiers["Åsa-arousal-2"] == [(1500, 3000, "0.750")]
    assert tiers["B<o>-emotion"] == [(3_700_125, 3_701_000, MARKUP)]


def test_render_vtt():
    content = render("vtt", ROWS, 4000)
    with av.open(io.BytesIO(content), format="webvtt") as container:
        cues = [(p.pts, p.duration, bytes(p).decode()) for p in container.demux() if p.size]
    assert [(start, length, html.unescape(text)) for start, length, text in cues] == [
        (500, 1500, f"<v Åsa>[angry] {MARKUP}"),
        (1500, 1500, "<v Åsa>sad?"),
        (3_700_125, 875, f"<v B<o>>{MARKUP}"),
    ]
    assert b"<script>" not in content


def test_render_audacity():
    rows = [*ROWS[:3], make_row(5, 6, "a\tb\nc")]
    table = pd.read_csv(io.BytesIO(render("audacity", rows, 9)), sep="\t", header=None)
    expected = [[0.5, 2, "Åsa: angry"], [1.5, 3, "Åsa: sad?"], [5, 6, r"a\tb\nc"]]
    assert table.to_numpy().tolist() == expected


@pytest.mark.skipif(os.name != "posix", reason="it needs time.tzset")
@pytest.mark.parametrize(("zone", "offset_hours"), [("IST-5:30", 5.5), ("NST3:30", -3.5)])
def test_render_eaf_date_in_half_hour_time_zone(zone, offset_hours):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        date = ElementTree.fromstring(render("eaf", ROWS, 4000)).get("DATE")
    time.tzset()
    assert re.fullmatch(r"[\d-]{10}T[\d:]{8}[+-]\d\d:30", date)
    assert datetime.fromisoformat(date).utcoffset() == timedelta(hours=offset_hours)


@pytest.mark.parametrize(
    ("name", "expected"), [("a.WAV", "audio/x-wav"), ("a.flac", "audio/*"), ("a.mp4", "video/mp4")]
)
def test_render_eaf_links_media_with_elan_mime_type(tmp_path, name, expected):
    (tmp_path / name).touch()
    content = render("eaf", [replace(ROWS[0], file=str(tmp_path / name))], 3)
    [media] = ElementTree.fromstring(content).iter("MEDIA_DESCRIPTOR")
    assert media.get("MIME_TYPE") == expected
    assert media.get("MEDIA_URL") == (tmp_path / name).resolve().as_uri()


def list_svg_texts(rows, seconds, **options):
    root = ElementTree.fromstring(render("svg", rows, seconds, figure=FigureOptions(**options)))
    return [element.text for element in root.iter("{http://www.w3.org/2000/svg}text")]


def test_render_svg_keeps_text_as_text():
    assert {"a.wav", "Åsa", "B<o>", "Arousal", MARKUP} <= set(list_svg_texts(ROWS, 4000))


def test_render_svg_labels_only_boxes_that_hold_the_whole_word():
    rows = [make_row(0, 3, "neutral"), make_row(10, 40, "neutral")]
    labels = [
        text for text in list_svg_texts(rows, 100) if text.startswith("ne") and "0" not in text
    ]
    assert labels == ["neutral", "neutral"]  # The wide box and the legend.


def test_render_svg_with_title_time_range_and_speaker_panels():
    rows = [
        make_row(0, 5, "sad", "Cy"),
        make_row(21, 24, "angry", "Ann"),
        make_row(25, 29, "happy", "Bo"),
    ]
    texts = list_svg_texts(rows, 60, title="Figure 2", time_range=(20, 30), speaker_panels=True)
    assert {"Figure 2", "Ann", "Bo", "20", "30", "valence"} <= set(texts)
    assert not {"a.wav", "Cy", "sad", "40"} & set(texts)
    assert texts.count("0.5") == 2  # One value axis for each speaker.


def test_render_png_has_exact_size_and_the_word_at_its_time():
    rows = [make_row(0, 5, "angry"), make_row(5, 10, "sad")]
    content = render("png", rows, 10, words=["sad", "angry"], figure=FigureOptions("", (4, 3)))
    pixels = matplotlib.image.imread(io.BytesIO(content))
    assert pixels.shape[:2] == (900, 1200)
    redness = pixels[:100, :, 0] - pixels[:100, :, 2]  # Angry is orange, and sad is blue.
    orange_columns, blue_columns = (redness > 0.5).nonzero()[1], (redness < -0.5).nonzero()[1]
    assert orange_columns.max() < blue_columns.min()
    assert np.ptp(orange_columns) == pytest.approx(np.ptp(blue_columns), abs=2)


def test_render_pdf_has_exact_size_and_no_type_3_fonts():
    content = render("pdf", ROWS[:2], 4, figure=FigureOptions(size_inches=(7, 4)))
    assert content.startswith(b"%PDF")
    assert b"/MediaBox [ 0 0 504 288 ]" in content
    assert b"/FontFile2" in content
    assert b"/Type3" not in content


@pytest.mark.parametrize("options", [{"size_inches": (800, 600)}, {"time_range": (5, 5)}])
def test_figure_options_reject_impossible_values(options):
    with pytest.raises(InputError, match=r"800 inches|5 to 5 s"):
        FigureOptions(**options)


def test_render_names_the_model():
    assert "Model: studio." in render("html", ROWS[:1], 3, model_name="studio").decode()
    content = render("parquet", ROWS, 4000, model_name="studio", model_id="m12")
    metadata = pq.read_schema(io.BytesIO(content)).metadata
    assert (metadata[b"affectmap.model"], metadata[b"affectmap.model_id"]) == (b"studio", b"m12")


def test_render_html_is_self_contained_and_escapes_text():
    page = render("html", ROWS[:2], 200).decode()
    assert "<script" not in page
    assert "http" not in page
    assert MARKUP in html.unescape(page)
    assert page.count("data:image/svg+xml") == 3


SILENCE = [Result(file=None, start=0.0, end=2.0, status=Status.NO_SPEECH)]


@pytest.mark.parametrize("format_name", ["csv", "jsonl", "parquet"])
def test_render_table_without_speech(format_name):
    read_table = {
        "csv": pd.read_csv,
        "jsonl": lambda file: pd.read_json(file, lines=True),
        "parquet": pd.read_parquet,
    }[format_name]
    table = read_table(io.BytesIO(render(format_name, SILENCE, 2)))
    assert table[["start", "end", "status"]].to_numpy().tolist() == [[0, 2, "no_speech"]]
    assert table[["word", "arousal"]].isna().all(axis=None)


def test_render_annotations_without_speech(tmp_path):
    grid = read_textgrid(render("textgrid", SILENCE, 2), tmp_path)
    assert (grid.maxTime, grid.getNames()) == (2, ["emotion", "arousal", "valence", "dominance"])
    assert not any(map(list_intervals, grid))
    root = ElementTree.fromstring(render("eaf", SILENCE, 2))
    assert [(tier.get("TIER_ID"), len(tier)) for tier in root.iter("TIER")] == [
        (name, 0) for name in grid.getNames()
    ]
    assert render("vtt", SILENCE, 2).split() == [b"WEBVTT"]
    assert render("audacity", SILENCE, 2) == b""


def test_render_figures_without_speech():
    assert "No speech" in list_svg_texts(SILENCE, 2, speaker_panels=True)
    page = render("html", SILENCE, 2).decode()
    assert "0:00 of speech in 0:02" in page
    assert "no_speech" in page
