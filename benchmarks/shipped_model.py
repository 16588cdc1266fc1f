"""The model card's figures: `python benchmarks/shipped_model.py WIDER_DIR FDDB_DIR [--weights F] [--yunet F.onnx]`."""

import argparse
import statistics
import time

import cv2
import numpy as np

import minidet as md
from finding_faces import same
from minidet.data import letterbox
from minidet.data.text import Lines
from minidet.data.wider import COLUMNS, label_files
from minidet.detection import Detections
from minidet.evaluation.fddb import as_rectangles, fddb_curves

SIZE, LEAST, USUAL = 640, 0.001, 0.3  # the long side; the confidence for curves, and for timing
ATTRIBUTES = {
    "blur": ("clear", "some", "heavy"),
    "occlusion": ("none", "partial", "heavy"),
    "pose": ("typical", "atypical"),
    "illumination": ("normal", "extreme"),
}


def yunet(file, confidence):
    network = cv2.FaceDetectorYN.create(file, "", (SIZE, SIZE), confidence, 0.45, 100_000)

    def detect(image):
        padded, factors = letterbox(image, SIZE)
        network.setInputSize(padded.shape[1::-1])
        if (rows := network.detect(padded)[1]) is None:
            return Detections.empty()
        boxes = np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]]) / factors
        return Detections(boxes, rows[:, -1], np.zeros(len(rows), np.int32))

    return detect


def milliseconds(detect, images):
    times = []
    for image in images:
        start = time.perf_counter()
        detect(image)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def at_30_false_positives(detect, fddb):
    curves = fddb_curves(fddb, [as_rectangles(detect(fddb.image(i))) for i in range(len(fddb))])
    return curves.discrete[curves.false_positives <= 30][-1]


def compare(detectors, images, val, fddb):
    print("| detector | Easy | Medium | Hard | FDDB at 30 false positives | ms a picture |\n|" + " --- |" * 6)
    for name, make in detectors.items():
        detect = make(LEAST)
        scores = md.evaluation.score(val, [detect(image) for image in images])
        figures = [scores[level] for level in ("easy", "medium", "hard")]
        figures += [at_30_false_positives(detect, fddb), milliseconds(make(USUAL), images[:100])]
        print(f"| {name} | " + " | ".join(f"{x:.1f}" for x in figures) + " |", flush=True)


def labelled_rows(val):
    """Each picture's rows, with their attributes."""
    file = label_files(val.folder)[-1]
    lines, rows = Lines(file.read_bytes(), file), {}
    while lines.peek():
        name = lines.take("a name")
        rows[name] = lines.counted_rows(COLUMNS)
    return [rows[name] for name in val.names]


def by_default(detector, images, val):
    """A box is right if its IoU with a labelled face is 0.5 or more."""
    faces, found, right, boxes, alarms = [], [], 0, 0, []
    for image, rows in zip(images, labelled_rows(val)):
        truth = np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]])
        hits, valid = same(truth, detector(image).boxes), (rows[:, COLUMNS.index("invalid")] == 0) & (rows[:, 3] > 0)
        faces.append(rows[valid])
        found.append(hits.any(axis=1)[valid])
        right, boxes = right + min(hits.any(axis=0).sum(), hits.any(axis=1).sum()), boxes + hits.shape[1]
        if len(below := image[int(truth[:, 3].max()) + 10 :]) >= 200:  # bodies and ground, and no labelled face
            alarms.append(len(detector(below)))
    faces, found = np.concatenate(faces), np.concatenate(found)
    large = faces[:, 3] >= 32
    print(f"\nBy default: precision {right / boxes:.1%}, recall {found.mean():.1%} of {len(found):,} faces,")
    print(f"and {found[large].mean():.1%} of the {large.sum():,} that are 32 pixels high or more.")
    print(f"False alarms: {sum(alarms)} in {len(alarms)} pictures cut from below the lowest face.\n")
    print("| label | value | faces | recall, % | of those 32 pixels high or more |\n|" + " --- |" * 5)
    for attribute, values in ATTRIBUTES.items():
        for number, value in enumerate(values):
            own = faces[:, COLUMNS.index(attribute)] == number
            recalls = f"{100 * found[own].mean():.0f} | {100 * found[own & large].mean():.0f}"
            print(f"| {attribute} | {value} | {own.sum():,} | {recalls} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wider")
    parser.add_argument("fddb")
    parser.add_argument("--weights", default="faces")
    parser.add_argument("--yunet", help="yunet_n_dynamic.onnx, from github.com/ShiqiYu/libfacedetection.train")
    options = parser.parse_args()
    val, fddb = (md.data.open_dataset(folder, "val") for folder in (options.wider, options.fddb))
    images = [val.image(index) for index in range(len(val))]
    detectors = {"minidet": lambda confidence: md.Detector(options.weights, SIZE, confidence)}
    if options.yunet:
        detectors["YuNet-n, in OpenCV"] = lambda confidence: yunet(options.yunet, confidence)
    compare(detectors, images, val, fddb)
    found = at_30_false_positives(md.Detector(options.weights, confidence=0.05), fddb)
    print(f"\nWith the default views, FDDB at 30 false positives: {found:.1f}")
    by_default(md.Detector(options.weights), images, val)
