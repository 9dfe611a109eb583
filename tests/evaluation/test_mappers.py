import numpy as np
import pytest
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import check_estimator

from affectmap.errors import InputError
from affectmap.evaluation.mappers import DUMMIES, MAPPERS, make_mapper

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

WORDS = np.array(["angry", "neutral", "sad"])
CENTERS = np.array([[0.7, 0.3, 0.7], [0.5, 0.5, 0.5], [0.3, 0.3, 0.4]])
PRIORS = np.array([0.15, 0.7, 0.15])
STD = 0.12


def sample_rated_clips(count, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, count, p=PRIORS)
    return rng.normal(CENTERS[labels], STD), WORDS[labels]


@pytest.mark.parametrize("name", MAPPERS)
def test_mapper_passes_scikit_learn_checks(name):
    mapper = make_mapper(name)
    if name == "knn":
        mapper.set_params(n_neighbors=3)  # The checks fit on fewer than 50 points.
    results = check_estimator(mapper, legacy=False, on_fail=None)
    assert {result["status"] for result in results} == {"passed"}


@pytest.mark.parametrize("name", MAPPERS + DUMMIES)
@pytest.mark.parametrize(
    ("points", "words"),
    [
        ([[0.5, 0.5]], ["sad"]),
        ([[0.1], [0.9]], ["sad", "angry"]),
        ([[0.5, 0.5, 0.5]] * 4, ["sad", "sad", "sad", "angry"]),
        ([[0.1, 0.5], [0.2, 0.5], [0.3, 0.5], [0.9, 0.5]], ["sad", "sad", "sad", "angry"]),
    ],
    ids=["one clip", "one clip a word", "equal ratings", "one constant dimension"],
)
def test_mapper_gives_probabilities_for_degenerate_ratings(name, points, words):
    mapper = make_mapper(name).fit(points, words)
    query = np.full((1, len(points[0])), 0.8)
    assert list(mapper.classes_) == sorted(set(words))
    assert mapper.predict_proba(query).shape == (1, len(set(words)))
    assert mapper.predict_proba(query).sum() == pytest.approx(1)
    assert mapper.predict(query)[0] in words


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("gaussian", QuadraticDiscriminantAnalysis(priors=np.full(3, 1 / 3))),
        ("naive-bayes", GaussianNB()),
    ],
)
def test_gaussian_mappers_match_unregularized_estimators(name, oracle):
    points, words = sample_rated_clips(3000)
    points[:, 2] += 0.5 * points[:, 0]
    np.testing.assert_allclose(
        make_mapper(name).fit(points, words).predict_proba(points),
        oracle.fit(points, words).predict_proba(points),
        atol=0.01,
    )


def test_knn_uses_fifty_neighbors():
    points, words = sample_rated_clips(300)
    queries = np.repeat(sample_rated_clips(10, seed=1)[0], 2, axis=0)
    nearest = np.linalg.norm(queries[:, None] - points, axis=2).argsort(axis=1)[:, :50]
    expected = (words[nearest][..., None] == WORDS).mean(axis=1)
    mapper = make_mapper("knn").fit(points, words)
    np.testing.assert_allclose(mapper.predict_proba(queries), expected)


def test_knn_ties_ignore_row_order():
    words = ["angry"] * 100 + ["sad"] * 800 + ["angry"] * 100
    mapper = make_mapper("knn").fit(np.full((1000, 1), 0.5), words)
    assert mapper.predict_proba([[0.5]])[0, 1] == pytest.approx(0.8, abs=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_perceptron_converges_to_true_posterior(seed):
    mapper = make_mapper("perceptron", seed).fit(*sample_rated_clips(5000))
    points, _ = sample_rated_clips(1000, seed=1)
    joint = PRIORS * np.exp(-((points[:, None] - CENTERS) ** 2).sum(axis=2) / (2 * STD**2))
    posterior = joint / joint.sum(axis=1, keepdims=True)
    assert np.abs(mapper.predict_proba(points) - posterior).mean() < 0.02


@pytest.mark.parametrize(
    ("name", "expected"),
    [("random", [1 / 3] * 3), ("weighted-random", PRIORS), ("majority", [0, 1, 0])],
)
def test_dummy_predicts_words_at_expected_rates(name, expected):
    points, words = sample_rated_clips(5000)
    guesses = make_mapper(name).fit(points, words).predict(points)
    np.testing.assert_allclose((guesses[:, None] == WORDS).mean(axis=0), expected, atol=0.03)


@pytest.mark.parametrize("name", MAPPERS + DUMMIES)
def test_mapper_is_deterministic_given_seed(name):
    points, words = sample_rated_clips(200)
    first, second = (make_mapper(name, 7).fit(points, words).predict(points) for _ in range(2))
    assert (first == second).all()


def test_make_mapper_rejects_unknown_name():
    with pytest.raises(InputError, match=r"'svm'.*gaussian, knn"):
        make_mapper("svm")
