import shutil
from pathlib import Path

import pytest
import soundfile
import textgrid
from typer.testing import CliRunner

from affectmap import InputError, Result, Status
from affectmap.cli import app
from affectmap.output.destination import check_output, guard_output
from affectmap.output.timelines.formats import render

ROWS = [Result(file="a.wav", start=0.0, end=2.0, status=Status.NO_SPEECH)]


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch, speech):
    monkeypatch.chdir(tmp_path)
    soundfile.write("clip.wav", speech[:24_000], 16_000)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AFFECTMAP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def invoke(command_line, **options):
    return CliRunner().invoke(app, command_line.split(), catch_exceptions=False, **options)


@pytest.mark.parametrize("format_name", ["csv", "jsonl", "parquet", "png", "svg", "pdf", "html"])
def test_check_output_recognizes_results_without_the_cache(empty_cache, format_name):
    Path("output").write_bytes(render(format_name, ROWS, 2, words=["sad", "fed up, tired"]))
    check_output("output", overwrite=False)
    assert not empty_cache.exists()


@pytest.mark.parametrize(
    "content",
    [
        b"RIFF\x00\x00\x00\x00WAVE\xff",
        b"file,rater,arousal,valence,dominance,word\na.wav,Ann,1,2,3,sad\n",
        b"word,arousal,valence,dominance\nwry,0.4,0.5,0.6\n",
        b'{"segments": []}',
        b"%PDF-1.4 a thesis",
        b"PAR1 truncated",
        render("csv", ROWS, 2).replace(b"\n", b",my_rating\n"),
        render("textgrid", ROWS, 2),
    ],
    ids=["audio", "ratings", "lexicon", "json", "pdf", "parquet", "added column", "textgrid"],
)
def test_check_output_refuses_other_files(empty_cache, content):
    Path("output").write_bytes(content)
    with pytest.raises(InputError, match="`overwrite=True`"):
        check_output("output", overwrite=False)
    check_output("output", overwrite=True)


def test_guard_output_records_only_what_the_block_wrote(empty_cache):
    Path("notes").write_text("manual work")
    with guard_output("notes", overwrite=True):
        pass
    with pytest.raises(InputError):
        check_output("notes", overwrite=False)

    with guard_output("words", overwrite=False, kind="lexicon"):
        Path("words").write_text("generated")
    check_output("words", overwrite=False, kind="lexicon")
    with pytest.raises(InputError):
        check_output("words", overwrite=False)


def test_guard_output_works_with_an_unwritable_cache(empty_cache):
    empty_cache.touch()
    with guard_output("output", overwrite=False):
        Path("output").write_text("generated")
    assert Path("output").read_text() == "generated"


@pytest.mark.parametrize("name", ["clip.TextGrid", "clip.eaf", "clip.vtt", "clip.txt"])
def test_timeline_replaces_its_annotation_until_it_is_edited(name):
    invoke(f"timeline clip.wav --words angry,happy -o {name}")
    first_content = Path(name).read_bytes()
    invoke(f"timeline clip.wav --words neutral,sad -o {name}")
    assert Path(name).read_bytes() != first_content

    edited = Path(name).read_bytes().replace(b"neutral", b"bored").replace(b"sad", b"bored")
    Path(name).write_bytes(edited)
    with pytest.raises(InputError, match="`overwrite=True`"):
        invoke(f"timeline clip.wav -o {name}")
    assert Path(name).read_bytes() == edited
    invoke(f"timeline clip.wav -o {name} --overwrite")
    assert b"bored" not in Path(name).read_bytes()


def test_timeline_keeps_a_copy_of_user_tiers_from_an_output_without_them():
    grid, tier = textgrid.TextGrid(), textgrid.IntervalTier("turns")
    tier.add(0, 1.5, "Hello")
    grid.append(tier)
    grid.write("manual.TextGrid")
    for _ in range(2):
        assert invoke("timeline clip.wav --segments manual.TextGrid -o x.TextGrid").exit_code == 0
    with pytest.raises(InputError, match="`overwrite=True`"):
        invoke("timeline clip.wav -o x.TextGrid")


def test_timeline_checks_every_target_before_writing_any():
    Path("out").mkdir()
    Path("out/clip.TextGrid").write_text("manual work")
    with pytest.raises(InputError, match="`overwrite=True`"):
        invoke("timeline clip.wav --format vtt,textgrid -o out")
    assert [path.name for path in Path("out").iterdir()] == ["clip.TextGrid"]


@pytest.mark.parametrize("command", ["analyze", "timeline"])
def test_wildcard_after_output_option_keeps_the_recording(command):
    shutil.copy("clip.wav", "other.wav")
    with pytest.raises(InputError, match="`overwrite=True`"):
        invoke(f"{command} --format csv -o clip.wav other.wav")
    assert Path("clip.wav").read_bytes() == Path("other.wav").read_bytes()


@pytest.mark.parametrize("command", ["analyze", "timeline"])
@pytest.mark.parametrize("format_name", ["csv", "table"])
def test_run_that_scored_nothing_keeps_earlier_results(command, format_name, caplog):
    options = f"--format {format_name} -o results.out"
    invoke(f"{command} clip.wav {options}")
    expected = Path("results.out").read_bytes()
    assert invoke(f"{command} typo.wav {options}").exit_code == 1
    assert Path("results.out").read_bytes() == expected
    assert "typo.wav: " in caplog.text
    assert "results.out is unchanged" in caplog.text
    assert sorted(path.name for path in Path().iterdir()) == ["clip.wav", "results.out"]

    invoke(f"{command} typo.wav clip.wav {options}")
    rows = Path("results.out").read_text("utf-8")
    assert rows.index("typo.wav") < rows.index("clip.wav")


def test_analyze_with_an_empty_path_list_keeps_earlier_results():
    invoke("analyze clip.wav -o results.csv")
    assert invoke("analyze - -o results.csv", input="").exit_code == 1
    assert "clip.wav" in Path("results.csv").read_text()


def test_analyze_replaces_its_table_with_carried_columns():
    for rating in ("4", "5"):
        Path("list.csv").write_text(f"file,my_rating\nclip.wav,{rating}\n")
        invoke("analyze list.csv --output-dir out")
        assert Path("out/list.csv").read_text().endswith(f",{rating}\n")
    Path("out/list.csv").write_text(Path("out/list.csv").read_text().replace(",5\n", ",1\n"))
    with pytest.raises(InputError, match="`overwrite=True`"):
        invoke("analyze list.csv --output-dir out")
