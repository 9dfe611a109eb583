"""The words that an evaluation scores, and their definitions."""

from dataclasses import dataclass, field, replace
from typing import Self

from affectmap.avd.lexicon import DEFAULT_WORDS, Lexicon, parse_words
from affectmap.avd.scale import DIMENSIONS, Indices
from affectmap.corpora import OTHER, Corpus
from affectmap.errors import InputError
from affectmap.inputs.lexicon import load_norms, read_lexicon
from affectmap.metrics.splits import SplitPlan
from affectmap.model.model import LexiconSource, Model, Words
from affectmap.training.config import TrainingConfig
from affectmap.training.targets import measure_corpus_words


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The classes of an evaluation.

    Attributes:
        base_lexicon: Definitions that are independent of the corpus.
        is_measured: Whether the ratings of each fold's training clips override `base_lexicon`.
    """

    words: tuple[str, ...]
    base_lexicon: Lexicon = field(default_factory=Lexicon)
    is_measured: bool = True
    notes: tuple[str, ...] = ()

    @classmethod
    def resolve(
        cls,
        plan: SplitPlan,
        subject: Model | TrainingConfig | None,
        words: Words | None,
        lexicon: LexiconSource | None,
    ) -> Self:
        """Apply the defaults of the arguments `words` and `lexicon` of `evaluate`.

        Raises:
            InputError: One of `words` is undefined, or the corpus has none of them.
        """
        if not isinstance(lexicon, Lexicon | None):
            lexicon = read_lexicon(lexicon)
        model = subject.start if isinstance(subject, TrainingConfig) else subject
        base_lexicon = (model.vocabulary if model else load_norms()) | (lexicon or Lexicon())
        has_ratings = bool(plan.corpus.clips[list(DIMENSIONS)].notna().any(axis=None))
        is_measured = lexicon is None and not isinstance(subject, Model) and has_ratings
        defined = (
            (base_lexicon | measure_corpus_words(plan.corpus)) if is_measured else base_lexicon
        )
        labels = plan.words or sorted(set(plan.corpus.clips["word"].dropna()) - {OTHER})
        notes = []
        if words is None:
            selected = [word for word in labels if word in (lexicon or defined)]
            if undefined := [word for word in labels if word not in selected]:
                notes.append(f"Not scored, for lack of a definition: {', '.join(undefined)}.")
        else:
            selected = list(defined.select(parse_words(words)))
            if labels and set(selected).isdisjoint(labels):
                raise InputError(
                    f"{plan.corpus.name} has none of these words, but {', '.join(labels)}."
                )
        return cls(tuple(selected or DEFAULT_WORDS), base_lexicon, is_measured, tuple(notes))

    def make_lexicon(self, corpus: Corpus, train_indices: Indices) -> Lexicon:
        """Define the words for one fold, or raise `InputError` if one has no definition there."""
        lexicon = self.base_lexicon
        if self.is_measured:
            lexicon |= Lexicon(
                replace(word, source=f"{word.source}, training folds")
                for word in measure_corpus_words(corpus, train_indices).values()
            )
            if missing := [word for word in self.words if word not in lexicon]:
                raise InputError(
                    f"One fold has no training clip of {', '.join(missing)}. Omit it from "
                    "`words`, or define it in `lexicon`."
                )
        return lexicon.select(self.words)
