import keras
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lungtmb.errors import InputError
from lungtmb.learning.pretrained import start_inception
from lungtmb.learning.settings import Pretrained
from lungtmb.models.histology.ensemble import Ensemble
from lungtmb.models.histology.network import build_network, build_probe, build_probe_shares
from lungtmb.models.histology.probe import regress, regress_shares, train_probe
from lungtmb.models.histology.settings import PROBE_SHARES_FILE, HistologyNetwork, ProbeSettings
from lungtmb.stats.differences import variance_among_members

pytestmark = pytest.mark.slow


@pytest.fixture
def imagenet(downloaded):
    pretrained = Pretrained(
        name="timm/inception_v3.tv_in1k",
        sha256="9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb",
    )
    downloaded(pretrained)
    return pretrained


def test_the_map_is_the_geometric_mean_of_replicas_and_a_linear_model_of_blurred_features(
    imagenet, tiled, pink_noise, stored_pixels
):
    settings = ProbeSettings(pretrained=imagenet, radii_cells=[0, 2, 7], windows=2, penalty=1)
    probe = start_inception(build_probe(settings, 3), imagenet)
    slopes = np.random.default_rng(0).normal(0, 0.1, (3 * 256, 3))
    probe.layers[-1].set_weights([slopes[None, None], np.zeros(3)])
    network = HistologyNetwork(
        context_px=143, width=0.05, dropout=0, orientations=8, probe=settings
    )
    replica, alone = build_network(network, 3), np.array([0.5, 0.3, 0.2])
    replica.layers[-1].set_weights([0 * replica.layers[-1].get_weights()[0], np.log(alone)])
    slide = tiled(pink_noise(40, 56))
    model = Ensemble([replica], ["a", "b", "c"], network, probe=probe)

    dense = model.at_patches(slide, np.ones((5, 7), bool), block_cells=4)

    # Mixed_5b sees 63 px, so the first patch's features start 27 px before it.
    pixels = np.pad(stored_pixels(slide), [(27 + 56, 28 + 56)] * 2 + [(0, 0)], "symmetric")
    encoder = keras.Model(probe.input, probe.get_layer("Mixed_5b").output)
    features = np.asarray(encoder(np.float32([pixels, pixels])))[0]
    blurred = [gaussian_filter(features, r / 2, truncate=2, axes=(0, 1)) for r in (0, 2, 7)]
    probed = softmax(np.dstack(blurred)[7:-7, 7:-7].reshape(35, -1) @ slopes, axis=1)
    assert probed.std(axis=0).max() > 0.05
    expected = softmax(np.log(probed * alone) / 2, axis=1)
    np.testing.assert_allclose(dense[:, 0], expected, rtol=0, atol=1e-4)


def fitted(features, targets, classes):
    classifier = keras.layers.Conv2D(classes, 1)
    classifier.build((None, None, None, features.shape[1]))
    regress(classifier, np.float32(features), targets, penalty=0.01)
    return lambda rows: softmax(np.asarray(classifier(np.float32(rows)[:, None, None]))[:, 0, 0], 1)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_classifier_gives_scikit_learns_probabilities(classes):
    rng = np.random.default_rng(0)
    targets = rng.choice(classes, 400)
    features = rng.normal(5, [1, 3, 0.8], (400, 3)) + targets[:, None] * [1, -1, 0]
    oracle = make_pipeline(StandardScaler(), LogisticRegression(C=0.25, class_weight="balanced"))
    expected = oracle.fit(features, targets).predict_proba(features)
    np.testing.assert_allclose(fitted(features, targets, classes)(features), expected, atol=1e-4)


def test_a_feature_that_was_silent_in_training_cannot_decide_later():
    rng = np.random.default_rng(0)
    targets = rng.choice(2, 400)
    features = (rng.normal(size=(400, 3)) + targets[:, None]) * [1, 1, 1e-5]
    assert np.ptp(fitted(features, targets, 2)([[0.5, 0.5, 0], [0.5, 0.5, 1]])[:, 1]) < 0.01


def test_a_class_in_no_window_is_refused():
    with pytest.raises(InputError, match=r"probe\.windows"):
        fitted(np.eye(4), np.array([0, 1, 0, 1]), 3)


def test_the_spread_among_shares_gives_the_variance_of_the_probe_over_seeds():
    rng, steps, patches, width = np.random.default_rng(0), 80, 10, 30
    classifiers = [keras.layers.Conv2D(2, 1) for _ in range(5)]
    for classifier in classifiers:
        classifier.build((None, None, None, width))

    def draw(windows, patches):
        """Most of a patch's noise is its window's."""
        targets = (np.arange(windows) // 4 % 2).repeat(patches)
        noise = rng.normal(size=(windows, width)).repeat(patches, 0)
        noise += 0.3 * rng.normal(size=noise.shape)
        return np.float32(noise + 0.3 * targets[:, None]), targets

    def auc(classifier):
        return roc_auc_score(truth, tested @ classifier.get_weights()[0][0, 0, :, 1])

    (tested, truth), aucs, estimates = draw(2000, 1), [], []
    for _ in range(60):
        features, targets = draw(steps, patches)
        whole, *shares = classifiers
        regress_shares(shares, features, targets, np.arange(steps).repeat(patches), penalty=1)
        regress(whole, features, targets, penalty=1)
        aucs.append(auc(whole))
        estimates.append(variance_among_members([*map(auc, shares)])[0].value)
    assert np.std(aucs) > 0.01
    assert 0.8 < np.mean(estimates) / np.var(aucs, ddof=1) < 4  # if anything, cautious


def test_a_share_borrows_a_class_that_its_windows_lack():
    shares = [keras.layers.Conv2D(3, 1) for _ in range(2)]
    for share in shares:
        share.build((None, None, None, 3))
    targets = np.array([0, 0, 1, 1, 2])
    regress_shares(shares, np.eye(3, dtype=np.float32)[targets], targets, np.arange(5), 0.01)
    assert [share.get_weights()[0][0, 0].argmax(1).tolist() for share in shares] == [[0, 1, 2]] * 2


def test_it_tells_patches_apart_by_tissue_beyond_the_replicas_sight(
    imagenet, profile, tiled, pink_noise, tmp_path
):
    probe = {
        "pretrained": imagenet.model_dump(),
        "radii_cells": [16],
        "windows": 8,
        "penalty": 0.1,
    }
    changes = {"train_histology.network.probe": probe}
    settings = profile("smoke", changes).train_histology

    def field(kind, seed):
        pixels = pink_noise(320, 320, seed)
        if kind:
            pixels[:] = pink_noise(40, 40, seed).repeat(8, 0).repeat(8, 1)
        pixels[80:240, 80:240] = pink_noise(160, 160, 99)
        labels = np.full((40, 40), -1, np.int8)
        labels[19:21, 19:21] = kind
        return tiled(pixels), labels

    weights = train_probe(*zip(field(0, 0), field(1, 1), strict=True), settings)
    trained = build_probe(settings.network.probe, 2)
    trained.load_weights(weights)
    model = Ensemble(
        [build_network(settings.network, 2)], ["a", "b"], settings.network, None, trained
    )
    scores = [model.at_patches(s, grid >= 0, 64)[:, 0, 1] for s, grid in (field(0, 2), field(1, 3))]
    assert scores[1].min() > scores[0].max() + 0.1

    # The map is the whole probe's, and each replica's own scores are those of its share.
    replica, (slide, grid) = build_network(settings.network, 2), field(1, 3)
    replica.save_weights(file := tmp_path / "0.weights.h5")
    model = Ensemble.of([file, file], ["a", "b"], settings.network, None, weights)
    members = model.at_patches(slide, grid >= 0, 64).swapaxes(0, 1)
    shares = build_probe_shares(trained, 2)
    shares.load_weights(weights.with_name(PROBE_SHARES_FILE))
    classifiers = [each.get_weights() for each in (trained.layers[-1], *shares.layers[1:])]
    for member, classifier in zip(members, classifiers, strict=True):
        trained.layers[-1].set_weights(classifier)
        alone = Ensemble([replica], ["a", "b"], settings.network, None, trained)
        np.testing.assert_allclose(member, alone.at_patches(slide, grid >= 0, 64)[:, 0], atol=1e-5)
    assert not np.allclose(members[1], members[2], atol=1e-4)
