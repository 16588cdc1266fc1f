"""One image through the network, as `Detector` runs it, beside OpenVINO and, in float32, ONNX Runtime."""

import os
import tempfile

import numpy as np

import minidet as md
from measuring import AGREEMENT, Row, apart, check_agreement, in_turns, median_seconds

CASES = [("yolov5-eiou-tiny", 640), ("yolov5-eiou", 608), ("ghost-yolov3", 416), ("enhanced-ssd", 640)]
PAPERS = [("yolov5-eiou", "yolov5", 608), ("ghost-yolov3", "yolov3", 416), ("enhanced-ssd", "ssd", 640)]
PEERS = {"float32": ["ONNX Runtime", "OpenVINO"], "bfloat16": ["OpenVINO"]}


def picture(size):
    return np.random.default_rng(0).random((1, 3, size, size), np.float32)


def export(name, size, path):
    import torch

    from twin import twin

    torch.onnx.export(twin(md.models.build(name, seed=0).eval()), torch.from_numpy(picture(size)), path, dynamo=False)


def prepare(engine, name, size, path, precision):
    """A function that returns the head maps."""
    pixels, cores = picture(size), len(os.sched_getaffinity(0))
    if engine == "minidet":
        model, images = md.Detector(md.models.build(name, seed=0)).model, md.Tensor(pixels)
        return md.autocast(precision)(md.no_grad()(lambda: [each.numpy() for each in model(images)]))
    if engine == "ONNX Runtime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda: session.run(None, {session.get_inputs()[0].name: pixels})
    import openvino

    hint = {"float32": "f32", "bfloat16": "bf16"}[precision]
    settings = {"INFERENCE_PRECISION_HINT": hint, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": cores}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda: list(request.infer([pixels], share_inputs=True).values())


def measure(engine, *case):
    run = prepare(engine, *case)
    return 1000 * median_seconds(run, 2), [float(np.square(each).mean()) for each in run()]


def detection(options):
    precision, peers = options.precision, PEERS[options.precision]
    for name, size in CASES:
        with tempfile.TemporaryDirectory() as folder:
            apart(export, name, size, path := f"{folder}/model.onnx")
            found = in_turns(measure, ["minidet", *peers], name, size, path, precision, rounds=options.rounds)
        times = {engine: [milliseconds for milliseconds, _ in results] for engine, results in found.items()}
        for peer in peers:
            check_agreement(found["minidet"][0][1], found[peer][0][1], name, AGREEMENT[precision])
            ratio = np.median(np.divide(times[peer], times["minidet"]))
            yield Row(
                f"One image: {name}, {size}", np.median(times["minidet"]), "ms", peer, np.median(times[peer]), ratio
            )


def papers(options):
    """Each paper's model beside its own baseline, at the paper's size."""
    for name, baseline, size in PAPERS:
        for pair in ((name, baseline), (f"{name}-tiny", f"{baseline}-tiny")):
            found = in_turns(milliseconds, pair, size, rounds=options.rounds)
            ours, theirs = found.values()
            ratio = np.median(np.divide(theirs, ours))
            yield Row(f"{pair[0]}, {size}", np.median(ours), "ms", pair[1], np.median(theirs), ratio)


def milliseconds(name, size):
    return 1000 * median_seconds(prepare("minidet", name, size, "", "float32"), 1)
