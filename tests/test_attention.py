"""Gated attention against its formula, and against the mean on synthetic bags."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.bags import write_bag
from lungtmb.learning.bag_layers import bag_cross_entropy, rescale_logits
from lungtmb.learning.pooling import attention_levels, pooled_logits
from lungtmb.models.embeddings.model import (
    EmbeddingFit,
    EmbeddingNetwork,
    EmbeddingSettings,
    EmbeddingsModel,
)
from lungtmb.models.embeddings.network import (
    EmbeddedTiles,
    build_embedding_network,
    fit_linear,
    join_embedding_model,
)
from lungtmb.models.weakly_supervised import LabelledCase, WeaklySupervised, training_sets
from lungtmb.models.ws_s1.model import WsS1
from lungtmb.pipeline.files import file_md5
from lungtmb.settings import Settings
from lungtmb.slides.embeddings.store import store_embeddings

TELLING = 8


@pytest.fixture
def bag(tmp_path):
    def generate(seed, tiles=200):
        write_bag(path := tmp_path / "bag.h5", bool(seed % 2), seed, tiles, TELLING, 64)
        return store_embeddings(path, file_md5(path))

    return generate


def test_the_network_pools_as_the_published_formula_does():
    rng = np.random.default_rng(0)
    network = build_embedding_network(EmbeddingNetwork(hidden_units=5, attention_units=3), 7)
    network.set_weights([rng.normal(size=each.shape) for each in network.get_weights()])
    first, v, u, head, w = (each.get_weights() for each in network.layers if each.weights)
    tiles = rng.normal(3, 2, (9, 7)).astype(np.float32)

    scaled = (tiles - tiles.mean(axis=1, keepdims=True)) / tiles.std(axis=1, keepdims=True)
    h = np.maximum(scaled @ first[0] + first[1], 0)
    a = softmax((np.tanh(h @ v[0] + v[1]) * expit(h @ u[0] + u[1])) @ w[0][:, 0])
    logit = ((a @ h) @ head[0] + head[1]).item()  # pooled first, and then the dense layer

    outputs = network(tiles).numpy()
    two_slides = np.split(outputs[:, None], [2])
    assert pooled_logits(two_slides) == pytest.approx([logit], rel=1e-4)
    assert np.concatenate(attention_levels(two_slides)) == pytest.approx(a / (a + 1 / 9), rel=1e-3)
    loss = bag_cross_entropy(tf.constant([1.0, 0.0]), tf.constant(np.vstack([outputs, outputs])))
    assert loss.numpy() == pytest.approx(np.logaddexp(0, [-logit, logit]).mean(), rel=1e-4)


@pytest.mark.parametrize("units", [0, 3])
def test_the_model_adds_its_networks_to_a_linear_model_of_the_mean(units):
    rng, settings = (
        np.random.default_rng(0),
        EmbeddingNetwork(hidden_units=5, attention_units=units),
    )
    replicas = [build_embedding_network(settings, 7) for _ in range(2)]
    model, tiles = join_embedding_model(replicas, 7), rng.normal(size=(9, 7)).astype(np.float32)
    model.set_weights([rng.normal(size=each.shape) for each in model.get_weights()])

    def logit(network):
        return pooled_logits([network(tiles).numpy()[:, None]])[0]

    kernel, bias = model.get_layer("logit").get_weights()
    expected = sum(map(logit, replicas)) + (tiles.mean(axis=0) @ kernel + bias).item()
    assert logit(model) == pytest.approx(expected, rel=1e-4)
    rescale_logits(model, 3, 4)
    assert logit(model) == pytest.approx((expected - 3) / 4, rel=1e-4)


def test_the_linear_model_is_scikit_learns_and_ignores_a_dead_number():
    rng = np.random.default_rng(0)
    means, labels = rng.normal(5, 3, (80, 20)), rng.random(80) < 0.3
    kernel, bias = fit_linear(means, labels, 2)
    oracle = make_pipeline(StandardScaler(), LogisticRegression(C=2 / 20)).fit(means, labels)
    logits = (means @ kernel + bias)[:, 0]  # a little smaller, for the floor on variances
    assert logits == pytest.approx(oracle.decision_function(means), rel=0.01, abs=0.01)
    means[:, 0] = 1e-9 * labels
    assert abs(fit_linear(means, labels, 2)[0][0]) < 1e-6


@pytest.mark.slow
def test_every_folds_model_and_the_final_one_share_one_scale(bag):
    cases = [LabelledCase([bag(seed, 20)], bool(seed % 2), seed % 3) for seed in range(30)]
    sets = training_sets(cases, 3)[2:]
    models = EmbeddingsModel.trained_on(sets, EmbeddingSettings(fit=EmbeddingFit(rounds=1)))
    assert [len(each) for each in sets] == [20, 30]
    for member, trained_on in enumerate(sets):
        logits = np.array([models.logits(case.slides)[member] for case in trained_on])
        high = np.array([case.label for case in trained_on])
        assert logits.std() == pytest.approx(20 / 21, abs=1e-3)  # 20 tiles and a neutral one
        assert logits[high].mean() == pytest.approx(-logits[~high].mean(), abs=1e-3)


def test_a_nested_score_is_from_a_model_without_its_own_fold_and_the_tested_one():
    cases = {f"c{n}": LabelledCase([], bool(n % 2), n // 8) for n in range(32)}

    class FoldsSeen(WeaklySupervised):
        """Its score is the folds that it saw, as bits."""

        title, reads = "Folds seen", "embeddings"

        @classmethod
        def train_members(cls, sets, settings):
            return [sum({2**case.fold for case in each}) for each in sets]

        def logits(self, slides):
            return self.members

    scores = FoldsSeen.scores_without_each_fold(cases, Settings())
    assert scores.to_numpy().tolist() == [
        [15 - sum({2**case.fold, 2**tested}) for tested in range(4)] for case in cases.values()
    ]
    few = dict(list(cases.items())[::3])
    assert FoldsSeen.scores_without_each_fold(few, Settings()).isna().all(axis=None)


def test_tiles_are_numbered_across_a_cases_slides(bag):
    slides = [bag(0, 10), bag(1, 20), bag(2, 30)]
    tiles = EmbeddedTiles([LabelledCase(slides[:1], False, 0), LabelledCase(slides[1:], True, 0)])
    read = tiles.read(tf.constant([1, 0]), tf.constant([[19, 20, 49], [0, 9, 9]]))
    everything = np.vstack([slide.read(slice(None)) for slide in slides])
    assert tiles.counts.tolist() == [10, 50]
    assert np.array_equal(read, everything[[29, 30, 59, 0, 9, 9]])


@pytest.mark.slow
def test_attention_finds_the_few_telling_tiles_and_beats_the_mean(bag):
    cases = [LabelledCase([bag(seed)], bool(seed % 2), 0) for seed in range(160)]
    training, new, aucs = cases[:100], cases[100:], {}
    for units in (0, 64):
        network = EmbeddingNetwork(attention_units=units)
        settings = EmbeddingSettings(network=network, bag_tiles=128, fit=EmbeddingFit(rounds=12))
        models = EmbeddingsModel.trained_on([training], settings)
        outputs = [models.tile_outputs(case.slides[0]) for case in new]
        logits = [pooled_logits([each]) for each in outputs]
        aucs[units] = roc_auc_score([case.label for case in new], logits)
    assert aucs[64] > max(0.9, aucs[0] + 0.15)
    levels = np.array([attention_levels([each])[0] for each in outputs])
    assert np.median(levels[:, :TELLING]) > 0.8 > 0.3 > np.median(levels[:, TELLING:])


@pytest.mark.slow
def test_ws_s1_can_pool_by_attention(tiled, pink_noise, profile, tmp_path):
    changes = {"train_weak.network.attention_units": 4, "train_weak.fit.rounds": 1}
    settings = profile("smoke", changes | {"train_weak.fit.steps_per_round": 8}).train_weak
    slides = [pink_noise(64, 128, seed) for seed in range(4)]
    for pixels in slides[:2]:
        pixels[:, :64, 1] += 30
    cases = [LabelledCase([tiled(pixels)], n < 2, 1) for n, pixels in enumerate(slides)]
    fits = WsS1.train_members([cases], settings)
    WsS1.save(fits, WsS1.describe(len(fits), settings, cases[0]), tmp_path)
    models = WsS1.load(tmp_path)

    logits, scores = models.tile_outputs(cases[0].slides[0])[:, 0].T
    assert scores[0] != scores[1]
    assert models.logits(cases[0].slides) == pytest.approx([softmax(scores) @ logits])
    other = settings.model_copy(update={"embeddings": EmbeddingSettings(bag_tiles=7)})
    assert WsS1.train_members([cases], other) == fits
