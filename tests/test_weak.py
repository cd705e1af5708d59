import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

from lungtmb.learning.bag_layers import bag_cross_entropy
from lungtmb.learning.bags import balanced_bags
from lungtmb.learning.batches import batches
from lungtmb.learning.runtime import configure, fits_at_once
from lungtmb.learning.windows import read_squares, sources
from lungtmb.models.weakly_supervised import LabelledCase, training_sets
from lungtmb.models.ws_s1.model import WsS1, tile_corners
from lungtmb.models.ws_s1.network import build_network
from lungtmb.models.ws_s1.scoring import TileScorer
from lungtmb.models.ws_s1.tiles import PixelTiles
from lungtmb.pipeline.frames import read_frame

pytestmark = pytest.mark.slow


def plain(green, height=128, width=128):
    """One colour with a grain, as a smooth one would pass for ink."""
    grain = np.random.default_rng(0).integers(-12, 13, (height // 4, width // 4, 1))
    return np.uint8(np.array([220, green, 200]) + grain.repeat(4, 0).repeat(4, 1))


def test_only_tiles_of_tissue_are_used(tiled, profile):
    pixels = plain(100, 140, 256)
    pixels[:, 140:] = 243
    corners = tile_corners(tiled(pixels), profile("smoke").train_weak.network)
    assert corners.tolist() == [[0, 0], [0, 64], [64, 0], [64, 64]]


def test_a_bag_is_drawn_evenly_from_the_slides_of_one_case(tiled, profile):
    cases = [
        LabelledCase([tiled(plain(60)), tiled(plain(70, width=384))], True, 0),
        LabelledCase([tiled(plain(100))], False, 0),
        LabelledCase([tiled(plain(140))], False, 0),
    ]
    settings = profile("smoke").train_weak
    high, low = [], []
    sample = balanced_bags([True, False, False], PixelTiles(settings.network, cases), settings)
    for tiles, labels, _ in batches(sample, 0, 0, 40):
        bags = tiles.numpy()[..., 1].mean(axis=(1, 2)).round(-1).reshape(len(labels), -1)
        high += list(bags[labels.numpy() == 1])
        low += list(bags[labels.numpy() == 0])
    assert len(high) == len(low)
    assert {frozenset(bag) for bag in low} == {frozenset([100]), frozenset([140])}
    assert set(np.ravel(high)) == {60, 70}
    assert np.mean(np.ravel(high) == 70) == pytest.approx(0.75, abs=0.07)


def test_tiles_held_in_memory_are_those_of_the_store(tiled, pink_noise, profile, monkeypatch):
    cases = [LabelledCase([tiled(pink_noise(200, 380, seed))], True, 0) for seed in range(2)]
    settings, bags = profile("smoke").train_weak.network, ([1, 0], [[14, 0, 7], [3, 3, 12]])
    held = PixelTiles(settings, cases).read(*bags)
    monkeypatch.setattr("lungtmb.models.ws_s1.tiles.MOST_HELD_BYTES", 0)
    np.testing.assert_array_equal(held, PixelTiles(settings, cases).read(*bags))


def test_a_finished_fit_gives_up_its_tiles_before_the_next_reads(tiled, profile, monkeypatch):
    monkeypatch.setattr("lungtmb.models.ws_s1.tiles.NEGLIGIBLE_BYTES", 0)
    settings, cases = profile("smoke").train_weak.network, [LabelledCase([tiled(plain(60))], 1, 0)]
    tiles = PixelTiles(settings, cases)
    tiles.read([0], [[0]])
    tiles.cycle, finished = tiles, weakref.ref(tiles)  # as a fit's graphs make
    tiles = PixelTiles(settings, cases)
    tiles.read([0], [[0]])
    assert not finished()


def test_the_loss_is_that_of_each_bags_mean():
    loss = bag_cross_entropy(tf.constant([1.0, 0.0]), tf.constant([[1.0], [3.0], [-4.0], [2.0]]))
    assert loss.numpy() == pytest.approx((np.log1p(np.exp(-2)) + np.log1p(np.exp(-1))) / 2)


def short(profile, name, **changes):
    steps = {"rounds": 1, "steps_per_round": 3, "batch_size": 2, "normalization_batches": 1}
    changes |= {f"fit.{key}": value for key, value in steps.items()}
    return profile(name, {f"train_weak.{key}": value for key, value in changes.items()}).train_weak


def test_each_folds_model_learns_from_the_other_folds_alone(tiled, profile, tmp_path):
    # Dark means TMB-high in fold 0 and TMB-low in fold 1, so each model gets its own fold wrong.
    cases = [
        LabelledCase([tiled(plain((60 if dark else 150) + number))], dark != bool(fold), fold)
        for fold in (0, 1)
        for dark in (True, False)
        for number in range(3)
    ]
    settings = profile("smoke", {"train_weak.fit.rounds": 1}).train_weak
    fits = WsS1.train_members(training_sets(cases, 2)[:-1], settings)
    WsS1.save(fits, WsS1.describe(len(fits), settings, cases[0]), tmp_path)
    models = WsS1.load(tmp_path)
    for case in cases:
        calls = np.greater(models.logits(case.slides), 0)
        assert calls[case.fold] != case.label == calls[1 - case.fold]
    learnt = [models.logits(case.slides)[0] for case in cases if case.fold == 1]
    assert (np.mean(learnt), np.std(learnt)) == pytest.approx((0, 1), abs=1e-3)


def test_the_paper_network_trains_and_scores_at_full_size(
    tiled, pink_noise, stored_pixels, profile, tmp_path
):
    settings = short(profile, "paper", bag_tiles=2)
    assert (settings.network.tile_px, settings.network.blocks) == (512, 17)
    slides = [tiled(pink_noise(512, 512 * (1 + seed % 2), seed), 512) for seed in range(4)]
    cases = [LabelledCase([slide], number < 2, 1) for number, slide in enumerate(slides)]

    fits = WsS1.train_members([cases], settings)
    WsS1.save(fits, WsS1.describe(len(fits), settings, cases[0]), tmp_path)
    logits = WsS1.load(tmp_path).logits(slides[:2])

    network = build_network(settings.network)
    network.load_weights(tmp_path / "0.weights.h5")
    tiles = np.float32([stored_pixels(slides[0]), *np.hsplit(stored_pixels(slides[1]), 2)])
    assert read_frame(tmp_path / "history.csv").step.tolist() == [3]
    assert logits != [0]
    assert logits == pytest.approx([np.mean(network(tiles))], rel=1e-3)


def test_networks_trained_in_pairs_get_the_weights_that_they_would_alone(
    tiled, profile, tmp_path, monkeypatch
):
    assert fits_at_once(1, 1) == (2 if configure() == "CPU" else 1)
    cases = [LabelledCase([tiled(plain(60 + 10 * i))], i % 2 == 0, 0) for i in range(7)]
    settings, found = short(profile, "smoke"), []
    for threads in ("2", "1"):
        monkeypatch.setenv("LUNGTMB_THREADS", threads)
        monkeypatch.setenv("LUNGTMB_WORK", str(tmp_path / threads))
        if threads == "1":
            monkeypatch.setattr("lungtmb.learning.runtime.SMALL_STEP", 0)
        files = WsS1.train_members([cases[:6], cases][: int(threads)], settings)
        found.append(WsS1(files[:1], WsS1.describe(1, settings, cases[0])).logits(cases[6].slides))
    assert found[0] == found[1] != [0]


def test_each_tile_is_scored_on_its_own_pixels_in_any_order(tiled, pink_noise, monkeypatch):
    monkeypatch.setattr("lungtmb.models.ws_s1.scoring.CPU_BATCH_PX", 7 * 64**2)
    slides = [tiled(pink_noise(380, 636, seed)) for seed in range(2)]  # the last tiles overhang
    every = np.mgrid[:2, :380:64, :636:64].reshape(3, -1).T
    places = np.int32(np.random.default_rng(0).permutation(every)[:50])
    tile = keras.Input((64, 64, 3))
    scored = TileScorer(keras.Model(tile, keras.layers.Flatten()(tile))).outputs(slides, places)
    in_training = read_squares(sources(slides), tf.constant(places), 64).numpy()
    np.testing.assert_array_equal(scored.reshape(in_training.shape), in_training)
