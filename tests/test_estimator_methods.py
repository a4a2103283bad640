"The ways of splitting that `method=` takes: clusterers, splitters, registered names and the paper's two."

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from synthetic_plates import synthetic_plates

from hicem import HiCEMClassifier, load
from hicem.splitting.registry import SPLITTERS, register_splitter

X, y, TRUTH = synthetic_plates(300)
C = TRUTH[["fruit"]]
FRUITS = [["apple"], ["pear"], ["plum"]]


def fit(method, features=X, labels=y, concepts=C, **settings):
    model = HiCEMClassifier(**{"method": method, "max_epochs": 2, "random_state": 0} | settings)
    return model.fit(features, labels, concepts=concepts)


def kinds(model, count=None):
    "The foods among each child's prototypes."
    return sorted(sorted(set(y[model.prototypes(path, count).row])) for path in model.sub_concepts_.index)


@pytest.fixture(autouse=True)
def forget_registrations():
    before = dict(SPLITTERS)
    yield
    SPLITTERS.clear()
    SPLITTERS.update(before)


class Halves:
    "A splitter that owes nothing to scikit-learn: each end of the embeddings' main axis is a feature."

    def fit_transform(self, embeddings):
        assert embeddings.shape[1] == 5
        position = PCA(1).fit_transform(embeddings)
        return np.hstack([position, -position]).clip(min=0)


@pytest.mark.parametrize(
    "clusterer",
    [
        KMeans(3),
        GaussianMixture(3),
        AgglomerativeClustering(3),
        DBSCAN(1.5),
        make_pipeline(PCA(2), KMeans(3)),
    ],
    ids=lambda clusterer: type(clusterer).__name__,
)
def test_a_clusterer_recovers_kinds_that_the_classes_do_not_tell(clusterer):
    model = fit(clusterer, labels=C.fruit)
    assert kinds(model) == FRUITS and (model.sub_concepts_.stability > 0.95).all()
    assert model.sub_concepts_.support.is_monotonic_decreasing


def test_a_clusterer_sets_the_count_is_left_untouched_and_follows_the_seed():
    clusterer = KMeans(4)
    model = fit(clusterer, max_children=2)
    assert len(model.sub_concepts_) == 4
    assert model.sub_concepts_.stability.min() < 0.9  # one cut is arbitrary
    assert clusterer.random_state is None and not hasattr(clusterer, "labels_")
    assert clone(model).fit(X, y, concepts=C).predict_concepts(X).equals(model.predict_concepts(X))


def test_noise_and_tiny_clusters_leave_the_children_unknown():
    strays, features = np.flatnonzero(C.fruit)[:4], X.copy()
    features[strays] += 3
    for clusterer in (DBSCAN(1.5), AgglomerativeClustering(None, linkage="single", distance_threshold=1.5)):
        labels = fit(clusterer, features).training_concepts_
        assert labels.shape[1] == 4 and np.flatnonzero(labels["fruit/1"].isna()).tolist() == strays.tolist()


@pytest.mark.parametrize("clusterer", [KMeans(1), DBSCAN(1e-6)])
def test_one_cluster_or_none_gives_no_children(clusterer):
    assert fit(clusterer).sub_concepts_.empty


def test_a_clusterer_works_on_both_sides_at_depth_and_passes_over_tiny_ones():
    concepts = {"pome": np.isin(y, ["apple", "pear"]), "rare": np.arange(len(y)) < 3}
    paths = fit(KMeans(2), concepts=concepts, sides="both", depth=2).hierarchy_.paths
    assert {"pome/1/2", "pome/~2/1", "rare/~1"} <= set(paths) and "rare/1" not in paths


def test_a_plain_splitter_sees_the_embeddings_and_can_be_saved(tmp_path):
    model = fit(Halves(), embedding_size=5)
    assert len(model.sub_concepts_) == 2 and model.sub_concepts_.share.sum() == pytest.approx(1)
    model.save(tmp_path)
    assert "Halves" in load(tmp_path).method


@pytest.mark.parametrize(("method", "fault"), [(PCA(2), "negative"), (KMeans(500), "500")])
def test_a_splitter_that_fails_is_reported_with_the_concept(method, fault):
    with pytest.raises(ValueError, match=f"'fruit'.*{fault}"):
        fit(method)


@pytest.mark.parametrize("method", ["paper-sae", "paper-clustering"])
def test_the_papers_methods_find_the_kinds(method):
    model = fit(method, max_epochs=10, max_children=4)
    assert kinds(model, 16) == FRUITS and model.sub_concepts_.share.sum() > 0.9
    assert (model.sub_concepts_.stability > 0.8).all()


def test_grid_search_reaches_into_the_clusterer():
    def fruits_told_apart(model, features, labels):
        children = model.predict_concepts(features).iloc[:, 1:].to_numpy().argmax(1)
        return len({np.bincount(children[labels == fruit]).argmax() for (fruit,) in FRUITS})

    model = HiCEMClassifier(method=KMeans(), max_epochs=10, random_state=0)
    search = GridSearchCV(model, {"method__n_clusters": [2, 3]}, scoring=fruits_told_apart, cv=2)
    search.fit(X, y, concepts=C)
    assert search.cv_results_["mean_test_score"].tolist() == [2, 3]
    assert len(search.best_estimator_.sub_concepts_) == 3


@pytest.mark.parametrize("by_name", [False, True])
def test_a_loaded_model_needs_its_splitter_only_to_fit_again(tmp_path, by_name):
    register_splitter("three-means", KMeans(3))
    model = fit("three-means" if by_name else KMeans(3))
    assert kinds(model) == FRUITS
    model.save(tmp_path)
    del SPLITTERS["three-means"]

    loaded = load(tmp_path)
    with pytest.raises(ValueError, match=r"(three-means|n_clusters=3).*set_params\(method="):
        loaded.fit(X, y, concepts=C)
    loaded.rename({"fruit/1": "first"}).refit(X, y).save(tmp_path)
    assert np.array_equal(load(tmp_path).predict_proba(X), model.predict_proba(X))
    loaded.set_params(method=KMeans(3)).fit(X, y, concepts=C)
    assert loaded.predict_concepts(X).equals(model.predict_concepts(X))
