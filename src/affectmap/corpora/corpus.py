"""The one table type that every reader returns."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from affectmap.avd.scale import DIMENSIONS, Scale
from affectmap.inputs.schema import normalize_name

OTHER = "other"
"""The word of a clip or rating that fits none of the categories on offer."""

_RATED = dict.fromkeys(DIMENSIONS, "float64")
CLIP_COLUMNS = {
    "id": "str",
    "audio": "str",
    "start": "float64",
    "end": "float64",
    "speaker": "str",
    "split": "str",
    "word": "str",
    "no_agreement": "bool",
    **_RATED,
}
RATING_COLUMNS = {"id": "str", "rater": "str", "word": "str", **_RATED}


@dataclass(frozen=True, eq=False)
class Corpus:
    """Labeled clips. Reading a corpus opens no audio.

    Attributes:
        name: What reports and model cards call the corpus. Never a full path.
        layout: The reader that produced it, such as `emotale` or `manifest`; `merged` for several.
        clips: One row per clip, with a default index. `id` is unique. `audio` is the path of the
            recording. `start` and `end` are seconds, NaN for the file's own ends. `speaker`,
            `split` and `word` are text, missing when unknown. `no_agreement` is true where raters
            chose categories and none won, so a missing `word` without it means that no category
            was collected. `arousal`, `valence` and `dominance` run from 0 to 1, NaN when unrated.
            Further columns, such as `sex` or `language`, depend on the layout. `channel`, if
            present, is the only channel to score, counted from 1, or NaN for the mix.
        ratings: One row per clip and rater, empty if the corpus gives none: `id`, `rater`, `word`
            and the three dimensions, as in `clips`. `rater` is missing for anonymous votes, and
            one rater may have rated a clip twice. Where raters could name further words,
            `secondary` lists them, joined by commas.
        scale: What the ratings were stored on, if there was one scale for all of them.
    """

    name: str
    layout: str
    clips: pd.DataFrame
    ratings: pd.DataFrame
    scale: Scale | None = None

    @classmethod
    def from_tables(
        cls,
        name: str,
        layout: str,
        clips: pd.DataFrame,
        ratings: pd.DataFrame | None = None,
        scale: Scale | None = None,
    ) -> Self:
        """Make a corpus from the columns that a source has. The others are added as missing."""
        if "no_agreement" not in clips:
            clips = clips.assign(no_agreement=False)
        ratings = pd.DataFrame() if ratings is None else ratings
        clips = _conform_columns(clips, CLIP_COLUMNS)
        return cls(name, layout, clips, _conform_columns(ratings, RATING_COLUMNS), scale)

    def select_clips(self, mask: "pd.Series[bool]") -> Self:
        """Return the clips where `mask` is true, with their ratings."""
        return replace(self, clips=self.clips[mask].reset_index(drop=True)).drop_orphan_ratings()

    def drop_orphan_ratings(self) -> Self:
        """Return the corpus without ratings of clips that it does not have."""
        codes, rated = self.ratings["id"].factorize()
        known = pd.Index(self.clips["id"]).get_indexer(rated) >= 0
        return replace(self, ratings=self.ratings[known[codes]].reset_index(drop=True))


def merge_corpora(corpora: Sequence[Corpus]) -> Corpus:
    """Join corpora, naming each clip's own in the columns `corpus` and `layout`.

    Ids, speakers and raters get that name as a prefix, because speaker 1 of one corpus is not
    speaker 1 of another. The exception is a speaker whom several manifests list with audio in the
    same directory, as the files of a train and test split do.
    """
    if len(corpora) == 1:
        return corpora[0]
    names = _make_unique([corpus.name for corpus in corpora])
    clips, ratings = [], []
    for name, corpus in zip(names, corpora, strict=True):
        prefixed = _add_prefix(corpus.clips, name, "id", "speaker")
        clips.append(prefixed.assign(corpus=name, layout=corpus.layout))
        ratings.append(_add_prefix(corpus.ratings, name, "id", "rater"))
    _link_shared_speakers(corpora, clips)
    scales = {corpus.scale for corpus in corpora}
    scale = scales.pop() if len(scales) == 1 else None
    return Corpus.from_tables(
        "+".join(names), "merged", pd.concat(clips), pd.concat(ratings), scale
    )


def _link_shared_speakers(corpora: Sequence[Corpus], prefixed: Sequence[pd.DataFrame]) -> None:
    """Give each speaker in `prefixed` the label that an earlier manifest has for them, in place."""
    labels: dict[tuple[str, str], str] = {}
    for corpus, clips in zip(corpora, prefixed, strict=True):
        if corpus.layout != "manifest":
            continue
        directories = corpus.clips["audio"].map(os.path.dirname, na_action="ignore")
        rows = pd.concat([corpus.clips["speaker"], directories, clips["speaker"]], axis=1)
        entries = [
            ((normalize_name(speaker), directory), label)
            for speaker, directory, label in rows.dropna().to_numpy().tolist()
        ]
        earlier = {label: labels[key] for key, label in entries if key in labels}
        clips["speaker"] = clips["speaker"].replace(earlier)
        for key, label in entries:
            labels.setdefault(key, earlier.get(label, label))


def _conform_columns(table: pd.DataFrame, types: Mapping[str, str]) -> pd.DataFrame:
    order = [*types, *(name for name in table.columns if name not in types)]
    return table.reindex(columns=order).astype(types).reset_index(drop=True)


def _make_unique(names: Sequence[str]) -> list[str]:
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}#{n}" for n, name in enumerate(names, 1)]


def _add_prefix(table: pd.DataFrame, prefix: str, *columns: str) -> pd.DataFrame:
    return table.assign(**{column: f"{prefix}/" + table[column] for column in columns})
