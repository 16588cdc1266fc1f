import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import minidet as md

PICTURES = md.data.drawn_faces(12, 64, seed=5)
CROWDED = PICTURES.image(int(np.argmax([len(boxes) for boxes in PICTURES.boxes])))


@pytest.fixture(scope="module")
def detector(trained):
    return md.Detector(trained.weights)


def test_boxes_are_in_the_pixels_of_the_original(trained):
    small, detector = np.ascontiguousarray(CROWDED[:48]), md.Detector(trained.weights, size=64)
    found, enlarged = detector(small), detector(small.repeat(5, 0).repeat(5, 1))
    assert len(found) > 0 and (np.diff(found.scores) <= 0).all()
    np.testing.assert_allclose(enlarged.boxes, 5 * found.boxes, atol=1e-2)
    assert (enlarged.boxes >= 0).all() and (enlarged.boxes[:, 2:] <= (320, 240)).all()


def test_a_path_grey_and_alpha_are_like_their_bgr_array(detector, tmp_path):
    md.data.write_image(tmp_path / "face.png", CROWDED)
    grey = cv2.cvtColor(CROWDED, cv2.COLOR_BGR2GRAY)
    for image, plain in [
        (tmp_path / "face.png", CROWDED),
        (cv2.cvtColor(CROWDED, cv2.COLOR_BGR2BGRA), CROWDED),
        (grey, cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)),
    ]:
        np.testing.assert_array_equal(detector(image).boxes, detector(plain).boxes)


@pytest.mark.parametrize("shape", [(1, 1, 3), (9108, 1024, 3), (3, 5000, 3)])
def test_extreme_shapes_give_boxes_inside_the_picture(trained, shape):
    boxes = md.Detector(trained.weights, size=64, confidence=0)(np.zeros(shape, np.uint8)).boxes
    assert len(boxes) > 0 and (boxes >= 0).all() and (boxes[:, 2:] <= shape[1::-1]).all()


@pytest.mark.parametrize("size", [64 * 24, None])
def test_a_crowd_is_not_capped(trained, size):
    crowd = md.Detector(trained.weights, size)(np.tile(CROWDED, (24, 24, 1)), tiles=size is None)
    assert len(crowd) > 700


@pytest.mark.parametrize("image", [np.zeros((8, 8, 3)), np.zeros((0, 8, 3), np.uint8), np.zeros((3, 8, 8), np.uint8)])
def test_an_array_that_is_no_picture_is_refused(detector, image):
    with pytest.raises(md.InputError, match="uint8 of shape"):
        detector(image)


def test_threads_get_the_same_boxes(detector):
    images = [PICTURES.image(i) for i in range(len(PICTURES))] * 4
    with ThreadPoolExecutor(4) as pool:
        for found, image in zip(pool.map(detector, images), images):
            np.testing.assert_array_equal(found.boxes, detector(image).boxes)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_the_same_boxes(detector):
    image, context = np.tile(CROWDED, (8, 8, 1)), multiprocessing.get_context("fork")
    before, answers = detector(image, tiles=True), context.Queue()
    context.Process(target=lambda: answers.put(detector(image, tiles=True).boxes), daemon=True).start()
    assert len(before) > 0 and np.array_equal(answers.get(timeout=60), before.boxes)


def test_the_reference_device_finds_the_same_boxes(detector, trained):
    found = md.Detector(trained.weights, device="reference")(CROWDED)
    np.testing.assert_allclose(found.boxes, detector(CROWDED).boxes, atol=1e-2)


def test_a_model_is_copied_and_left_in_training_mode(trained):
    model = md.models.load(trained.weights)
    detector = md.Detector(model)
    before = detector(CROWDED)
    model.heads[0].weight.copy_(np.zeros(model.heads[0].weight.shape))
    assert model.training
    np.testing.assert_array_equal(detector(CROWDED).scores, before.scores)


def test_a_detectors_folded_model_cannot_be_saved_or_trained(tmp_path):
    model = md.Detector(md.models.build("yolov5-tiny")).model
    with pytest.raises(md.InputError, match="cannot be saved"):
        md.models.save(model, tmp_path / "weights")
    with pytest.raises(RuntimeError, match="cannot be trained"):
        model.train()
    assert not list(tmp_path.iterdir())


def test_a_detector_can_be_pickled():
    detector, image = md.Detector(md.models.build("yolov5-tiny"), 64, 0.01), md.data.drawn_faces(1, 64, 0).image(0)
    found, again = detector(image), pickle.loads(pickle.dumps(detector))(image)
    assert len(found) > 0 and np.array_equal(found.boxes, again.boxes)
