import random
import struct

import pytest

from affectmap import InputError
from affectmap.inputs.annotations.textgrid import read_textgrid

SYNTAX_LABELS = [
    'say "hi"',
    "next item [laughs] please",
    'text = "x"\nintervals [2]:',
    "! no comment",
    '"IntervalTier"',
    "<exists> 3.5",
    "Åsa 🙂",
]
UTTERANCES = [(1, 3, "one two"), (5, 8, "three four")]
WORDS = [(1.1, 2, "one"), (2, 2.9, "two"), (5, 6, "three"), (6.5, 8, "four")]


def quote(text):
    return '"' + text.replace('"', '""') + '"'


def format_long(tiers):
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0", "xmax = 99"]
    lines += ["tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for tier_number, (name, intervals) in enumerate(tiers.items(), 1):
        lines += [f"item [{tier_number}]:", 'class = "IntervalTier"', f"name = {quote(name)}"]
        lines += ["xmin = 0", "xmax = 99", f"intervals: size = {len(intervals)}"]
        for number, (start, end, label) in enumerate(intervals, 1):
            lines += [f"intervals [{number}]:", f"xmin = {start}", f"xmax = {end}"]
            lines.append(f"text = {quote(label)}")
    return " \n".join(lines)


def format_short(tiers):
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", 0, 99, "<exists>"]
    lines.append(len(tiers))
    for name, intervals in tiers.items():
        lines += ['"IntervalTier"', quote(name), 0, 99, len(intervals)]
        for start, end, label in intervals:
            lines += [start, end, quote(label)]
    return "\n".join(map(str, lines))


def format_chronological(tiers):
    lines = ['"Praat chronological TextGrid text file"', "0 99   ! Time domain."]
    lines.append(f"{len(tiers)}   ! Number of tiers.")
    lines += [f'"IntervalTier" {quote(name)} 0 99' for name in tiers]
    for tier_number, (name, intervals) in enumerate(tiers.items(), 1):
        for start, end, label in intervals:
            lines += ["", f"! {name}:", f"{tier_number} {start} {end}", quote(label)]
    return "\n".join(lines)


def encode_binary(tiers):
    def pack_string(text):
        if text.isascii():
            return struct.pack(">H", len(text)) + text.encode()
        return struct.pack(">HH", 0xFFFF, len(text)) + text.encode("utf-16-be")

    content = b"ooBinaryFile\x08TextGrid" + struct.pack(">dd?i", 0, 99, True, len(tiers))
    for name, intervals in tiers.items():
        content += b"\x0cIntervalTier" + pack_string(name)
        content += struct.pack(">ddi", 0, 99, len(intervals))
        for start, end, label in intervals:
            content += struct.pack(">dd", start, end) + pack_string(label)
    return content


ENCODERS = {
    "long": lambda tiers: format_long(tiers).encode(),
    "long-utf16": lambda tiers: ("\ufeff" + format_long(tiers)).encode("utf-16-be"),
    "short-crlf": lambda tiers: format_short(tiers).replace("\n", "\r\n").encode("utf-16"),
    "chronological": lambda tiers: format_chronological(tiers).encode(),
    "binary": encode_binary,
}


@pytest.fixture
def read_content(tmp_path):
    def read(content, *tier_names):
        path = tmp_path / "a.TextGrid"
        path.write_bytes(format_long(content).encode() if isinstance(content, dict) else content)
        return read_textgrid(path, tier_names)

    return read


def list_intervals(annotation):
    return [(segment.start, segment.end, segment.text) for segment in annotation.segments]


@pytest.mark.parametrize("encoder", ENCODERS)
def test_read_textgrid_keeps_exponents_and_labels_that_look_like_syntax(read_content, encoder):
    expected = [(index + 6.25e-05, index + 1, text) for index, text in enumerate(SYNTAX_LABELS)]
    annotation = read_content(ENCODERS[encoder]({'Å "x"': [(0, 6.25e-05, ""), *expected]}))
    assert list_intervals(annotation) == expected
    assert {segment.speaker for segment in annotation.segments} == {'Å "x"'}


def test_read_textgrid_accepts_latin1(read_content):
    annotation = read_content(format_long({"a": [(0, 1, "grüß")]}).encode("latin-1"))
    assert list_intervals(annotation) == [(0, 1, "grüß")]


def test_read_textgrid_skips_only_the_zero_length_interval(read_content):
    annotation = read_content({"a": [(-1, 3, "one"), (3, 3, "sp"), (2.999, 5, "two")]})
    assert list_intervals(annotation) == [(0, 3, "one"), (2.999, 5, "two")]
    assert "zero length are skipped: 1" in annotation.notice


def test_read_textgrid_reads_intervals_beyond_a_stale_count(read_content):
    content = format_long({"a": UTTERANCES}).replace("intervals: size = 2", "intervals: size = 1")
    assert list_intervals(read_content(content.encode())) == UTTERANCES


@pytest.mark.parametrize("encoder", ENCODERS)
def test_read_textgrid_rejects_truncation(read_content, encoder):
    content = ENCODERS[encoder]({"a": UTTERANCES})
    with pytest.raises(InputError, match=r"a\.TextGrid is not a TextGrid"):
        read_content(content[:-8])


@pytest.mark.parametrize("encoder", ["long", "chronological", "binary"])
def test_read_textgrid_raises_only_input_errors_for_corrupt_bytes(read_content, encoder):
    generator, error_count = random.Random(0), 0
    for _ in range(150):
        content = bytearray(ENCODERS[encoder]({"a": UTTERANCES, "b": WORDS}))
        content[generator.randrange(len(content))] = generator.randrange(256)
        try:
            assert all(segment.is_valid for segment in read_content(bytes(content)).segments)
        except InputError:
            error_count += 1
    assert 0 < error_count < 150


def test_read_textgrid_names_the_line_of_a_decimal_comma(read_content):
    with pytest.raises(InputError, match="'1,1' on line 16 is not a number"):
        read_content(format_long({"a": WORDS}).replace("1.1", "1,1").encode())


def test_read_textgrid_lists_tiers_for_an_unknown_name(read_content):
    with pytest.raises(InputError, match="tiers are: Ann, Bo"):
        read_content({"Ann": UTTERANCES, "Bo": WORDS}, "words")


def test_read_textgrid_scores_blank_intervals_without_any_label(read_content):
    annotation = read_content({"a": [(0, 4, ""), (4, 9, " ")], "b": [(0, 9, "")]})
    assert list_intervals(annotation) == [(0, 4, None), (4, 9, None)]


def test_read_textgrid_detects_speech_without_any_boundary(read_content):
    annotation = read_content({"Mary": [(0, 9, "")], "John": [(0, 9, "")]})
    assert annotation.resolve_segments(lambda: 9) is None


@pytest.mark.parametrize(
    ("tiers", "expected"),
    [
        ({"x": WORDS, "utterances": UTTERANCES}, ["utterances"]),
        ({"text": UTTERANCES, "translation": UTTERANCES}, ["text"]),
        ({"translation": UTTERANCES[1:], "text": UTTERANCES}, ["text"]),
        ({"A-emotion": UTTERANCES, "A": UTTERANCES}, ["A"]),
        ({"utterances": UTTERANCES, "vowels": [(1.5, 1.6, "a")]}, ["utterances"]),
        ({"Ann": UTTERANCES[:1], "Bo": UTTERANCES[1:], "x": WORDS}, ["Ann", "Bo"]),
        ({"Ann": UTTERANCES, "Bo": [(3, 5, "yes")]}, ["Ann", "Bo"]),
        ({"Ann": [(0, 5, "a")], "Bo": [(1, 4, "b")]}, ["Ann", "Bo"]),
        ({"Ann": UTTERANCES, "Bo": [(t, t + 0.3, "mhm") for t in (2, 6, 7)]}, ["Ann", "Bo"]),
        ({"Ann": UTTERANCES, "Bo words": [(2, 2.3, "mhm")]}, ["Ann", "Bo words"]),
        (
            {"Ann": [(0, 4, "a"), (4, 9, "<sil>")], "Bo": [(0, 4, "<sil>"), (4, 9, "b")]},
            ["Ann", "Bo"],
        ),
    ],
)
def test_read_textgrid_counts_speech_once_by_default(read_content, tiers, expected):
    annotation = read_content(tiers)
    assert list(dict.fromkeys(segment.speaker for segment in annotation.segments)) == expected
    assert bool(annotation.notice) == (len(expected) < len(tiers))
    assert annotation.textgrid.tierNames == tuple(tiers)


def test_read_textgrid_reads_every_named_tier(read_content):
    annotation = read_content({"utterances": UTTERANCES, "words": WORDS}, "utterances", "words")
    assert list_intervals(annotation) == UTTERANCES + WORDS
