from affectmap.output.palette import assign_style_indices, assign_word_colors

OTHER_WORDS = ["wry", "calm", "bored", "proud"]


def test_assign_word_colors_keeps_a_basic_emotion_in_any_set():
    assert assign_word_colors(["sad"])["sad"] == assign_word_colors([*OTHER_WORDS, "sad"])["sad"]


def test_assign_word_colors_gives_eight_distinct_colors_in_any_order():
    words = ["angry", "happy", "neutral", "sad", *OTHER_WORDS]
    assert len(set(assign_word_colors(words).values())) == 8
    assert assign_word_colors(words) == assign_word_colors(reversed(words))


def test_assign_style_indices_stay_distinct_for_many_words():
    indices = assign_style_indices(["sad", *(f"word{number}" for number in range(30))])
    assert sorted(indices.values()) == list(range(31))
