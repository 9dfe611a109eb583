import datetime
import random

import pandas as pd
import pytest

from affectmap.inputs.schema import parse_time


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" 3,4 ", 3.4),
        ("3.4s", 3.4),
        ("3400 ms", 3.4),
        ("1m 30.5s", 90.5),
        ("1:30.5", 90.5),
        ("90:00", 5400),
        ("01:01:30,500", 3690.5),
        ("PT1M30.5S", 90.5),
        ("NaT", None),
        ("", None),
    ],
)
def test_parse_time_accepts_written_forms(text, expected):
    assert parse_time(text) == expected


def test_parse_time_matches_pandas_and_datetime():
    rng = random.Random(0)
    for _ in range(200):
        delta = datetime.timedelta(microseconds=rng.randrange(10 ** rng.randint(1, 12)))
        for text in (str(delta), str(pd.Timedelta(delta)), pd.Timedelta(delta).isoformat()):
            assert parse_time(text) == pytest.approx(delta.total_seconds(), abs=1e-7), text


@pytest.mark.parametrize(
    "text",
    [
        "soon",
        "1:75",
        "1:75:00",
        "00:00:03:12",
        "2024-05-03 10:00:00",
        "3 frames",
        "inf",
        "P1M",
        "1.2.3",
    ],
)
def test_parse_time_rejects_other_text(text):
    with pytest.raises(ValueError, match="a time is written as"):
        parse_time(text)


def test_parse_time_applies_the_unit_only_to_bare_numbers():
    assert [parse_time(text, 0.001) for text in ("3400", "3.4 s", "0:03.4")] == [3.4] * 3
    with pytest.raises(ValueError, match="decimals or thousands"):
        parse_time("3,400", 0.001)
    with pytest.raises(ValueError, match="clock times"):
        parse_time("1.30", None)
