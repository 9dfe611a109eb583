"""The figures of the model card: `python -m benchmarks.accuracy CORPORA MODEL [SECTION...]`.

CORPORA holds the training corpora of `scripts.build_model`, and the development corpora ravdess,
nemo, librispeech and harper-valley. Predictions come from cached features, window by window as in
`analyze`. An `unsure` clip is counted, and scored by its most probable word.
"""

import argparse
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

import affectmap
from affectmap.avd.lexicon import DEFAULT_WORDS, Lexicon
from affectmap.avd.results import Results
from affectmap.avd.scale import DIMENSIONS
from affectmap.corpora import read_corpus
from affectmap.metrics.scores import concordance_cc, expected_calibration_error
from affectmap.model.model import Model
from affectmap.model.posterior import estimate_logit_bias
from affectmap.model.serialization import load_model
from affectmap.training.extraction import EXCERPT
from affectmap.training.features import Features, extract_features
from affectmap.training.targets import measure_corpus_words
from affectmap.training.trainer import Trainer
from scripts.build_model import prepare_trainer

EMOTIONAL_CORPORA, PLAIN_CORPORA = ("ravdess", "nemo"), ("librispeech", "harper-valley")
SEVEN_WORDS = (*DEFAULT_WORDS, "fearful", "disgusted", "surprised")
DISTORTIONS = ("noise at 20 dB", "phone line")
BASELINE_CLIPS, START_CLIPS = 3, 300


def predict(
    model: Model, features: Features, clips: pd.DataFrame, words: Sequence[str] | Lexicon
) -> pd.DataFrame:
    """Return `analyze`'s columns and `truth` for `clips`, whose index is that of `features`."""
    lexicon = words if isinstance(words, Lexicon) else model.vocabulary.select(words)
    classifier, clips = (
        model.make_classifier(lexicon, warn=False),
        clips[features.usable[clips.index]],
    )
    biases = clips.get("logit_bias", [None] * len(clips))
    results = [
        classifier.make_result(features.predict(model, index).apply_logit_bias(bias), file=None)
        for index, bias in zip(clips.index, biases, strict=True)
    ]
    return (
        Results(results, lexicon).to_dataframe().set_index(clips.index).assign(truth=clips["word"])
    )


def format_word_scores(rows: pd.DataFrame) -> str:
    is_correct, is_ok = rows["word"] == rows["truth"], rows["status"] == "ok"
    recalls = 100 * is_correct.groupby(rows["truth"]).mean()
    error = expected_calibration_error(is_correct.to_numpy(), rows["confidence"].to_numpy())
    return (
        f"UAR {recalls.mean():.1f}, unsure {(~is_ok).sum()}/{len(rows)}, "
        f"right among ok {100 * is_correct[is_ok].mean():.0f}%, ECE {error:.3f}, "
        f"recalls {recalls.round().astype(int).to_dict()}"
    )


def format_concordance(rows: pd.DataFrame, clips: pd.DataFrame) -> str:
    ratings = clips.loc[rows.index]
    values = [concordance_cc(ratings[name], rows[name]) for name in DIMENSIONS]
    coverage = [
        ratings[name].between(rows[f"{name}_low"], rows[f"{name}_high"]) for name in DIMENSIONS
    ]
    return f"CCC {np.round(values, 3)}, in the 80% interval {np.mean(coverage, axis=1).round(2)}"


def measure_stability(original: pd.DataFrame, distorted: pd.DataFrame) -> float:
    """Return the percentage of clips that move by at most 0.05 in every dimension."""
    shifts = (distorted[list(DIMENSIONS)] - original[list(DIMENSIONS)]).abs().max(axis=1)
    return 100 * float((shifts.dropna() <= 0.05).mean())


@dataclass
class Benchmark:
    """Each method in `SECTIONS` prints one group of figures."""

    corpora: Path
    name: str
    model: Model

    @cached_property
    def trainer(self) -> Trainer:
        return prepare_trainer(self.name, self.corpora)

    def encode(self, clips: pd.DataFrame, distortion: str | None = None) -> Features:
        return extract_features(clips, self.model.encoder, (distortion, 1) if distortion else None)

    def read_clips(self, name: str, words: Sequence[str] | None = None) -> pd.DataFrame:
        clips = read_corpus(self.corpora / name).clips
        return clips[clips["word"].isin(words)].reset_index(drop=True) if words else clips

    def score_development(self) -> None:
        for name in PLAIN_CORPORA:
            files = pd.read_csv(self.corpora / name / "manifest.csv")["file"]
            clips = pd.DataFrame({"audio": [str(self.corpora / name / file) for file in files]})
            clips = clips.assign(start=np.nan, end=np.nan, word="neutral")
            rows = predict(self.model, self.encode(clips), clips, DEFAULT_WORDS)
            is_neutral, is_ok = rows["word"] == "neutral", rows["status"] == "ok"
            print(
                f"{name}: neutral {100 * is_neutral.mean():.1f}%, another word marked ok "
                f"{100 * (is_ok & ~is_neutral).mean():.1f}%, unsure {(~is_ok).sum()}/{len(rows)}"
            )
        four_word_tables = []
        for name, words in [
            *((name, DEFAULT_WORDS) for name in EMOTIONAL_CORPORA),
            ("ravdess", SEVEN_WORDS),
        ]:
            clips = self.read_clips(name, words)
            rows = predict(self.model, self.encode(clips), clips, words)
            print(f"{name}, {len(words)} words: {format_word_scores(rows)}")
            four_word_tables += [rows] if words == DEFAULT_WORDS else []
        rows = pd.concat(four_word_tables, ignore_index=True)
        print(f"both, 4 words: {format_word_scores(rows)}")

    def score_distorted(self) -> None:
        for name in EMOTIONAL_CORPORA:
            clips = self.read_clips(name, DEFAULT_WORDS)[::2].reset_index(drop=True)
            original = predict(self.model, self.encode(clips), clips, DEFAULT_WORDS)
            for distortion in (*DISTORTIONS, EXCERPT):
                rows = predict(self.model, self.encode(clips, distortion), clips, DEFAULT_WORDS)
                stability = measure_stability(original, rows)
                scores = format_word_scores(rows)
                print(f"{name}, {distortion}: within 0.05 {stability:.0f}%, {scores}")

    def score_baseline(self) -> None:
        """Adapt to each speaker by a few of their neutral clips, which are not scored."""
        for name in EMOTIONAL_CORPORA:
            clips = self.read_clips(name, DEFAULT_WORDS)
            features, typical = self.encode(clips), self.model.calibration.neutral_log_posterior
            calm = clips[clips["word"] == "neutral"].groupby("speaker").head(BASELINE_CLIPS)
            biases = {
                speaker: estimate_logit_bias(
                    np.array(
                        [features.predict(self.model, index).probabilities for index in rows.index]
                    ),
                    typical,
                )
                for speaker, rows in calm.groupby("speaker")
            }
            clips = clips.drop(calm.index)
            for label, table in (
                ("without", clips),
                ("with", clips.assign(logit_bias=list(map(biases.get, clips["speaker"])))),
            ):
                rows = predict(self.model, features, table, DEFAULT_WORDS)
                print(f"{name}, {label} a baseline: {format_word_scores(rows)}")

    def score_left_out_corpora(self) -> None:
        clips, recalls = self.trainer.corpus.clips, []
        for name, tested in clips.groupby("corpus"):
            trainer = self.trainer
            if tested["arousal"].notna().any():  # The only ratings are left out.
                config = replace(trainer.config, targets=frozenset({"words"}))
                trainer = replace(
                    trainer, linear_trainer=replace(trainer.linear_trainer, config=config)
                )
            model = trainer.fit(clips.index.difference(tested.index).to_numpy())
            tested = tested[tested["word"].isin(DEFAULT_WORDS)]
            rows = predict(model, trainer.features, tested, DEFAULT_WORDS)
            recalls.append((rows["word"] == rows["truth"]).groupby(rows["truth"]).mean().mean())
            print(f"without {name}: {format_word_scores(rows)}", flush=True)
        print(f"mean UAR of left-out corpora: {100 * np.mean(recalls):.1f}")

    def score_emotale(self) -> None:
        """Score five speaker folds or, if the model did not train on EmoTale, the model itself."""
        clips = read_corpus(self.corpora / "emotale").clips
        features = {name: self.encode(clips, name) for name in (None, *DISTORTIONS)}
        models = [(self.model, clips)]
        if self.name == "bundled":
            models = [
                (self.trainer.fit(indices), clips[clips["speaker"].isin(speakers)])
                for indices, speakers in self.split_emotale(5)
            ]
        rows = {
            name: pd.concat(predict(model, part, tested, DEFAULT_WORDS) for model, tested in models)
            for name, part in features.items()
        }
        print(f"emotale: {format_concordance(rows[None], clips)}")
        print(f"emotale: {format_word_scores(rows[None][rows[None]['truth'].isin(DEFAULT_WORDS)])}")
        for name in DISTORTIONS:
            print(f"emotale, {name}: within 0.05 {measure_stability(rows[None], rows[name]):.0f}%")

    def score_left_out_words(self) -> None:
        """Train without any clip of one of EmoTale's words, and add it by its definition."""
        corpus, scores = self.trainer.corpus, {}
        clips = corpus.clips
        for word in sorted(clips["word"][clips["corpus"] == "emotale"].unique()):
            trainer, tables = self.trainer, []
            if word == "neutral":
                trainer = replace(
                    trainer, linear_trainer=replace(trainer.linear_trainer, plain=None)
                )
            for indices, _ in self.split_emotale(2):
                model = trainer.fit(indices[clips["word"].iloc[indices] != word])
                lexicon = measure_corpus_words(corpus, indices)
                tables.append(predict(model, trainer.features, clips.drop(indices), lexicon))
            rows = pd.concat(tables)
            scores[word] = round(f1_score(rows["truth"] == word, rows["word"] == word), 2)
        print(f"F1 of a left-out word: {np.mean(list(scores.values())):.2f} {scores}")

    def score_start_from(self) -> None:
        """Train on a sample of half of a corpus's speakers, and test on the others."""
        for name in EMOTIONAL_CORPORA:
            clips = self.read_clips(name, SEVEN_WORDS).rename(columns={"audio": "file"})
            is_test = clips["speaker"].isin(sorted(clips["speaker"].unique())[::2])
            train = clips[~is_test].sample(START_CLIPS, random_state=0).assign(split="train")
            table = pd.concat([train, clips[is_test].assign(split="test")])
            with tempfile.TemporaryDirectory() as directory:
                path = Path(directory, f"{name}.csv")
                table[["file", "speaker", "word", "split"]].to_csv(path, index=False)
                for start in (self.name, None):
                    [scores] = affectmap.evaluate(path, start=start).scores.values()
                    routes = {
                        key: round(100 * item.uar.value, 1)
                        for key, item in scores.words.routes.items()
                    }
                    unsure = f"{scores.words.unsure}/{scores.words.clips}"
                    print(f"{name}, from {start}: {routes}, unsure {unsure}")

    def split_emotale(self, fold_count: int) -> list[tuple[np.ndarray, list[str]]]:
        """Return each fold's training clips of all corpora, and its test speakers of EmoTale."""
        clips = self.trainer.corpus.clips
        speakers = sorted(clips["speaker"][clips["corpus"] == "emotale"].unique())
        return [
            (
                np.flatnonzero(~clips["speaker"].isin(speakers[fold::fold_count])),
                [name.removeprefix("emotale/") for name in speakers[fold::fold_count]],
            )
            for fold in range(fold_count)
        ]


SECTIONS = {
    name.removeprefix("score_").replace("_", "-"): method
    for name, method in vars(Benchmark).items()
    if name.startswith("score_")
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("model")
    parser.add_argument("sections", nargs="*", help=f"Default: {', '.join(SECTIONS)}.")
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments.corpora.resolve(), arguments.model, load_model(arguments.model))
    for section in arguments.sections or SECTIONS:
        SECTIONS[section](benchmark)


if __name__ == "__main__":
    main()
