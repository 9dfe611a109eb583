import json
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from sklearn.metrics import balanced_accuracy_score, precision_recall_fscore_support
from typer.testing import CliRunner

import affectmap
from affectmap import InputError
from affectmap.cli import app
from affectmap.corpora import read_corpus
from tests.metrics.reference import compute_reference_ccc

DIMENSIONS = ["arousal", "valence", "dominance"]


@pytest.fixture(scope="module")
def evaluation(rated_manifest):
    return affectmap.evaluate(rated_manifest, features="mel", folds=3)


@pytest.fixture(scope="module")
def mel_model(rated_manifest, tmp_path_factory):
    """A model trained on the first 48 clips, which are those of the speakers s0 to s3."""
    directory = tmp_path_factory.mktemp("mel")
    table = pd.read_csv(rated_manifest)[:48]
    table["file"] = table["file"].map(rated_manifest.with_name)
    table.to_csv(directory / "first.csv", index=False)
    affectmap.train(directory / "first.csv", directory / "tiny", features="mel")
    return directory / "tiny"


def run_evaluate(*arguments):
    result = CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_report_matches_predictions(rated_manifest, tmp_path):
    options = ["--folds", 3, "--by", "sex", "--predictions", tmp_path / "p.csv", "--format", "json"]
    report = json.loads(run_evaluate(rated_manifest, "--features", "mel", *options))
    rows, scores = pd.read_csv(tmp_path / "p.csv"), report["scores"]["all"]
    assert rows.groupby("fold")["speaker"].unique().map(sorted).tolist() == [
        ["s0", "s3"],
        ["s1", "s4"],
        ["s2", "s5"],
    ]
    assert report["learned_from"] == "ratings in rated, training folds"
    ccc = compute_reference_ccc(rows["true_arousal"], rows["arousal"])
    assert scores["ccc"]["arousal"]["value"] == pytest.approx(ccc, abs=1e-3)
    words = scores["words"]
    uar = balanced_accuracy_score(rows["true_word"], rows["word"])
    assert words["routes"]["distribution"]["uar"]["value"] == pytest.approx(uar)
    for route in ("direct_logistic", "direct_ridge", "point", "true_ratings"):
        route_uar = balanced_accuracy_score(rows["true_word"], rows[f"{route}_word"])
        assert words["routes"][route]["lead"]["value"] == pytest.approx(uar - route_uar)
        assert "training folds" in words["routes"][route]["definitions"]
    assert uar > 2 * words["chance"] == 0.5
    by_word = pd.DataFrame(words["by_word"]).T
    actual = [by_word[name].str["value"] for name in ("precision", "recall", "f1")]
    expected = precision_recall_fscore_support(rows["true_word"], rows["word"])
    np.testing.assert_allclose([*actual, by_word["clips"].astype(int)], expected)
    assert words["unsure"] == (rows["status"] == "unsure").sum()
    assert {name: part["clips"] for name, part in report["breakdown"].items()} == {
        "sex=F": 36,
        "sex=M": 36,
    }


def test_confusion_figure_shows_row_percentages_and_counts(evaluation):
    rows = evaluation.predictions
    axes = evaluation.plot_confusion().axes[0]
    words = [label.get_text() for label in axes.get_yticklabels()]
    assert words == ["angry", "happy", "neutral", "sad"] and len(axes.texts) == 16
    for text in axes.texts:
        column, row = map(int, text.get_position())
        is_match = rows["word"][rows["true_word"] == words[row]] == words[column]
        assert text.get_text() == f"{100 * is_match.mean():.0f}%\n({is_match.sum()})"


def test_reports_name_the_model(rewrite_corpus, mel_model, tmp_path):
    arguments = [rewrite_corpus(lambda table: table[48:]), "--model", mel_model]
    report = json.loads(run_evaluate(*arguments, "--format", "json"))
    uar = report["scores"]["all"]["words"]["routes"]["distribution"]["uar"]["value"]
    text = run_evaluate(*arguments, "--figure", tmp_path / "confusion.PDF")
    assert (report["model"], report["learned_from"]) == ("tiny", "ratings in first")
    assert ["tiny", f"{100 * uar:.1f}"] in [line.split()[:2] for line in text.splitlines()]
    assert (tmp_path / "confusion.PDF").read_bytes().startswith(b"%PDF")
    page = run_evaluate(*arguments, "--format", "html")
    assert '<th scope="row">tiny</th>' in page and "data:image/svg+xml" in page


@pytest.mark.parametrize("option", ["-o", "--predictions"])
def test_command_keeps_other_files_unless_overwrite(rewrite_corpus, mel_model, tmp_path, option):
    path = tmp_path / "notes.txt"
    path.write_text("written by hand")
    arguments = [rewrite_corpus(lambda table: table[60:]), "--model", mel_model, option, path]
    with pytest.raises(InputError, match="`overwrite=True`"):
        run_evaluate(*arguments)
    assert path.read_text() == "written by hand"
    run_evaluate(*arguments, "--overwrite")
    run_evaluate(*arguments)
    assert "arousal" in path.read_text("utf-8")


def test_held_out_labels_do_not_affect_their_fold(evaluation, rewrite_corpus):
    def scramble(table):
        tested = table["speaker"].isin(["s0", "s3"])
        labels = [*DIMENSIONS, "word"]
        table.loc[tested, labels] = table.loc[tested, labels].to_numpy()[::-1]
        return table

    before, after = (
        evaluation.predictions,
        affectmap.evaluate(rewrite_corpus(scramble), features="mel", folds=3).predictions,
    )
    columns = [*DIMENSIONS, "p_sad", "direct_logistic_word", "point_word"]
    first = before["fold"] == "fold 1"
    pd.testing.assert_frame_equal(before.loc[first, columns], after.loc[first, columns])
    assert not before.loc[~first, columns].equals(after.loc[~first, columns])


def test_model_predictions_match_analyze(analyzer, rewrite_corpus):
    manifest = rewrite_corpus(lambda table: table[:16])
    evaluation = affectmap.evaluate(manifest, model="bundled", lexicon="norms", robustness=True)
    files = [manifest.with_name(file) for file in pd.read_csv(manifest)["file"][:10]]
    expected, columns = (
        analyzer.analyze(files, lexicon="norms", words="angry,happy,neutral,sad"),
        [*DIMENSIONS, "p_sad"],
    )
    pd.testing.assert_frame_equal(
        evaluation.predictions[columns][:10], expected.to_dataframe()[columns], atol=2e-3
    )
    scores = evaluation.scores["all"]
    assert scores.words.routes["distribution"].definitions.startswith("Glasgow")
    assert scores.robustness["gain"] == 1 > scores.robustness["phone line"]


def test_evaluate_accepts_a_corpus_whose_names_match_training_clips_by_chance(corpora, tmp_path):
    """BanglaSER, which `bundled` learned from, names its files and speakers as RAVDESS does."""
    clips = read_corpus(corpora / "ravdess").clips.rename(columns={"audio": "file"})
    manifest = tmp_path / "ravdess.csv"
    clips[clips["speaker"].isin(["01", "13"])][["file", "speaker", "word"]].to_csv(manifest)
    evaluation = affectmap.evaluate(manifest, model="bundled", folds=2)
    assert evaluation.scores["all"].clips == 120
    assert any("taken for chance" in note for note in evaluation.notes)


def test_evaluate_rejects_training_clips_after_resampling(rewrite_corpus, mel_model):
    with pytest.raises(InputError, match="trained on 48 of the 72 test clips"):
        affectmap.evaluate(rewrite_corpus(lambda table: table), model=mel_model)
    rest = affectmap.evaluate(rewrite_corpus(lambda table: table[48:]), model=mel_model)
    assert rest.scores["all"].clips == 24

    clip = rewrite_corpus(lambda table: table).with_name("clip0.wav")
    soundfile.write(clip, soxr.resample(soundfile.read(clip)[0], 16_000, 48_000), 48_000)
    with pytest.raises(InputError, match="trained on 1 of"):
        affectmap.evaluate(rewrite_corpus(lambda t: t.iloc[[0, 60, 61]]), model=mel_model)


def test_model_is_scored_on_one_speaker(rewrite_corpus):
    manifest = rewrite_corpus(lambda table: table[:12])
    scores = affectmap.evaluate(manifest, model="bundled").scores["all"]
    assert (scores.clips, scores.words.best_direct) == (12, None)
    assert np.isnan(scores.ccc["arousal"].low)
    with pytest.raises(InputError, match="only one speaker"):
        affectmap.evaluate(manifest)


def test_evaluate_rejects_leaks_and_missing_speakers(rewrite_corpus):
    with pytest.raises(InputError, match="no speaker labels"):
        affectmap.evaluate(rewrite_corpus(lambda table: table.drop(columns="speaker")))
    manifest = rewrite_corpus(lambda table: table)
    shutil.copy(manifest.with_name("clip0.wav"), manifest.with_name("clip12.wav"))
    with pytest.raises(InputError, match="identical audio"):
        affectmap.evaluate(manifest, features="mel")


def test_evaluate_with_only_ratings_or_only_words(rewrite_corpus):
    rated = affectmap.evaluate(
        rewrite_corpus(lambda t: t.drop(columns=["word", "valence"])), features="mel", folds=2
    )
    assert (list(rated.scores["all"].ccc), rated.scores["all"].words) == (
        ["arousal", "dominance"],
        None,
    )
    labeled = rewrite_corpus(lambda table: table.drop(columns=DIMENSIONS))
    scores = affectmap.evaluate(labeled, model="bundled").scores["all"]
    assert (scores.ccc, scores.words.clips) == ({}, 72)
    with pytest.raises(InputError, match="at least 10 clips"):
        affectmap.evaluate(labeled, targets="ratings")


def test_evaluate_trains_on_a_corpus_with_only_words(rewrite_corpus):
    manifest = rewrite_corpus(lambda table: table.drop(columns=DIMENSIONS))
    evaluation = affectmap.evaluate(manifest, features="mel", folds=3)
    route = evaluation.scores["all"].words.routes["distribution"]
    assert evaluation.learned_from == "words in rated, training folds"
    assert route.uar.value > 0.7 and route.definitions.startswith("Glasgow")


@pytest.mark.parametrize("start", ["bundled", "emotale"])
def test_evaluate_with_only_words_starts_from_a_model(rewrite_corpus, start):
    manifest = rewrite_corpus(lambda table: table.drop(columns=DIMENSIONS))
    evaluation = affectmap.evaluate(manifest, start=start, folds=2)
    assert evaluation.learned_from.endswith("; words in rated, training folds")
    words = evaluation.scores["all"].words
    assert words.routes["distribution"].uar.value > words.chance + 0.2


def test_command_passes_targets_and_neutral(rewrite_corpus):
    manifest = rewrite_corpus(lambda table: table[:48])
    plain = manifest.with_name("plain.csv")
    plain.write_text("file\nclip50.wav\nclip54.wav\nclip62.wav\n")
    options = ["--targets", "ratings,words", "--neutral", plain, "--folds", 2, "--format", "json"]
    report = json.loads(run_evaluate(manifest, "--features", "mel", *options))
    expected = "ratings and words in rated; plain speech in plain, training folds"
    assert report["learned_from"] == expected
    with pytest.raises(InputError, match="`model` is scored without training"):
        affectmap.evaluate(manifest, model="bundled", targets="words")


def test_baseline_adapts_only_its_speaker_as_analyze_does(rewrite_corpus, mel_model):
    manifest = rewrite_corpus(lambda table: table[48:])
    table, calm_files = manifest.with_name("calm.csv"), ["clip50.wav", "clip54.wav"]
    pd.DataFrame({"file": calm_files, "speaker": "s4"}).to_csv(table, index=False)
    plain, adapted = (
        affectmap.evaluate(manifest, model=mel_model, baseline=baseline).predictions.set_index("id")
        for baseline in ((), table)
    )
    assert list(plain.index.difference(adapted.index)) == calm_files

    shifts = (adapted[DIMENSIONS] - plain[DIMENSIONS]).abs().max(axis=1).groupby(plain["speaker"])
    assert shifts.max()["s4"] > 0.02
    assert shifts.max()["s5"] == 0
    rows = adapted[adapted["adapted"]]
    assert set(rows["speaker"]) == {"s4"}
    expected = affectmap.load(mel_model).analyze(
        list(map(manifest.with_name, rows.index)),
        baseline=list(map(manifest.with_name, calm_files)),
    )
    np.testing.assert_allclose(rows[DIMENSIONS], expected.to_dataframe()[DIMENSIONS], atol=2e-3)


def test_cross_validation_on_a_sample_of_emotale(corpora, tmp_path):
    clips = read_corpus(corpora / "emotale").clips.sample(170, random_state=0)
    manifest = tmp_path / "sample.csv"
    table = clips[["audio", "speaker", "word", *DIMENSIONS]].rename(columns={"audio": "file"})
    table.to_csv(manifest, index=False)
    scores = affectmap.evaluate(manifest).scores["all"]
    assert np.all(np.array([ccc.value for ccc in scores.ccc.values()]) > [0.78, 0.65, 0.7])
    assert scores.words.routes["distribution"].uar.value > 0.55
    assert all(0.72 < fraction < 0.88 for fraction in scores.interval_coverage.values())
    with pytest.raises(InputError, match="trained on 170 of the 170"):
        affectmap.evaluate(manifest, model="bundled")
