import math

import numpy as np
import pytest
from model_helpers import count, head_maps, matched_anchors, targets_for

import minidet as md
from minidet.detection import by_anchor

NO_BOXES = np.zeros((0, 4), np.float32)


def test_parameter_counts_are_the_published_ones():
    assert count(md.models.build("yolov5")) == 7_063_542
    assert count(md.models.build("yolov5", classes=80)) == 7_276_605
    assert count(md.models.build("yolov5-eiou")) == 7_063_542 + (512 * 32 + 32) + (32 * 512 + 512)
    assert round(count(md.models.build("yolov5-eiou-tiny")) / 1e6, 2) == 1.78
    assert count(md.models.build("yolov5-tiny")) == count(md.models.build("yolov5-eiou-tiny", se=False))


def test_flops_are_the_published_ones():
    assert md.models.forward_flops(md.models.build("yolov5-eiou"), 608) == pytest.approx(14.7e9, rel=0.01)


@pytest.mark.parametrize("training", [True, False])
def test_any_sides_that_the_stride_divides_give_three_maps(training):
    model = md.models.build("yolov5-eiou-tiny", classes=3).train(training)
    maps = model(md.Tensor(np.ones((2, 3, 64, 96))))
    assert [each.shape for each in maps] == [(2, 24, 8, 12), (2, 24, 4, 6), (2, 24, 2, 3)]
    with pytest.raises(ValueError, match=r"32 divides, not \(1, 3, 64, 80\)"):
        model(md.Tensor(np.ones((1, 3, 64, 80))))


def test_a_seed_fixes_the_weights():
    first, again, other = (md.models.build("yolov5-tiny", seed=seed).parameters()[0].numpy() for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()


@pytest.mark.parametrize(
    ("name", "switches", "message"),
    [
        ("yolov5-eiuo", {}, "did you mean 'yolov5-eiou'"),
        ("yolov5", {"box_loss": "siou"}, "unknown box loss"),
        ("yolov5", {"see": True}, "did you mean 'se'"),
        ("yolov5", {"se": "perhaps"}, "true or false"),
        ("yolov5", {"anchors": "[[[1, 2]], [[1, 2]], [[1, 0]]]"}, "anchors must be"),
        ("yolov5", {"anchors": [1, 2, [3]]}, "anchors must be"),
        ("yolov5", {"classes": 0}, "one name or more"),
    ],
)
def test_a_bad_name_or_switch_is_named(name, switches, message):
    with pytest.raises(md.InputError, match=message):
        md.models.build(name, **switches)


def test_a_box_gets_the_anchors_that_fit_in_its_cell_and_the_two_nearest():
    model = md.models.build("yolov5-tiny")
    targets = targets_for(model, [[], [[16, 27, 22, 35]]])  # 6×8 at (19, 31): left of and below its cell's centre
    real = targets.weight > 0
    cells, shapes = [(20, 28), (12, 28), (20, 36)], [(5, 6), (9, 11), (15, 19)]  # 24×31 is just 4 times as wide
    assert matched_anchors(model, targets) == {(*cell, *shape, 8) for cell in cells for shape in shapes}
    assert (targets.image[real] == 1).all() and targets.weight.sum() == 9


def test_a_box_in_a_corner_has_no_neighbours_off_the_grid():
    targets = targets_for(md.models.build("yolov5-tiny"), [[[0, 0, 4, 6]]])
    assert sorted(targets.anchor[targets.weight > 0]) == [0, 64, 128]


def test_every_face_of_a_crowd_is_a_target():
    corners = np.random.default_rng(0).uniform(0, 630, (8000, 2))
    boxes = np.hstack([corners, corners + 8]).astype(np.float32)
    targets = targets_for(md.models.build("yolov5-tiny"), [boxes], side=640)
    assert len(np.unique(targets.box[targets.weight > 0], axis=0)) == 8000


def test_decoding_by_hand():
    model = md.models.build("yolov5-tiny")
    maps = [np.zeros((1, 6, 3, side, side)) for side in (8, 4, 2)]
    maps[1][0, :5, 2, 1, 3] = np.log([3, 1 / 3, 3, 1, 9])  # σ = 0.75, 0.25, 0.75, 0.5 and 0.9
    boxes, scores = (x.numpy()[0] for x in model.decode([md.Tensor(x.reshape(1, 18, *x.shape[3:])) for x in maps]))
    centre = np.array([(2 * 0.75 - 0.5 + 3) * 16, (2 * 0.25 - 0.5 + 1) * 16])
    half = np.array([1.5**2 * 64, 84]) / 2
    assert scores.max() == pytest.approx(0.9)
    np.testing.assert_allclose(boxes[:, scores.argmax()], [*centre - half, *centre + half], atol=1e-4)


def test_the_loss_by_hand():
    model = md.models.build("yolov5-eiou-tiny", anchors=[[[8, 8]], [[64, 64]], [[99, 99]]])
    maps = [md.Tensor(np.zeros((1, 6, side, side))) for side in (8, 4, 2)]
    logit = np.zeros((1, 6, 8, 8))
    logit[0, 4, 0, 0] = 2
    maps[0] = md.Tensor(logit)
    # The only match is the corner's anchor, 0 to 8 both ways. The face is inside it: IoU 1/2, and 2 pixels off centre.
    terms = model.losses(maps, targets_for(model, [[[0, 0, 4, 7.999]]]))
    assert terms["box"].item() == pytest.approx(0.05 * (1 - 1 / 2 + 2**2 / 128 + 4**2 / 8**2), rel=1e-3)
    matched = math.log(1 + math.e**2) - 2 * 0.5
    assert terms["objectness"].item() == pytest.approx(
        2 * (4 * (63 * math.log(2) + matched) / 64 + 1.4 * math.log(2)), rel=1e-4
    )


def test_boxes_that_share_an_anchor_do_not_push_its_target_past_one():
    model = md.models.build("yolov5-tiny")
    once, thrice = (
        model.loss(head_maps(model, rng=np.random.default_rng(0)), targets_for(model, [[[8, 8, 20, 24]] * n]))
        for n in (1, 3)
    )
    assert once.item() == pytest.approx(thrice.item())


@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.parametrize("name", ["yolov5-tiny", "yolov5-eiou-tiny"])
def test_the_whole_loss_has_the_right_gradient(name, classes):
    model, rng = md.models.build(name, classes), np.random.default_rng(1)
    boxes = [[[3, 4, 15, 21], [2, 1, 30, 31]], [[9, 6, 27, 29]]]
    targets = targets_for(model, boxes, 32, [np.array([0, classes - 1]), np.array([0])])
    overlaps = md.Tensor(rng.random(len(targets.weight)), device="reference")
    assert md.gradcheck(
        lambda *maps: sum(model.losses(maps, targets, overlaps).values()), *head_maps(model, 32, 2, rng), samples=120
    )


def test_the_box_loss_switch_changes_only_the_box_term():
    maps = head_maps(md.models.build("yolov5-tiny"), rng=np.random.default_rng(0))
    giou, eiou = (
        m.losses(maps, targets_for(m, [[[8, 8, 20, 24]]]))
        for m in map(md.models.build, ["yolov5-tiny", "yolov5-eiou-tiny"])
    )
    assert giou["objectness"].item() == eiou["objectness"].item()
    assert abs(giou["box"].item() - eiou["box"].item()) > 1e-3


def test_a_batch_without_faces_is_background():
    model = md.models.build("yolov5-eiou-tiny", classes=2)
    maps = head_maps(model, images=2, rng=np.random.default_rng(0))
    terms = model.losses(maps, targets_for(model, [NO_BOXES, NO_BOXES]))
    sum(terms.values()).backward()
    grads = by_anchor([each.grad for each in maps], model.fields).numpy()
    assert terms["box"].item() == terms["class"].item() == 0
    assert (grads[:, 4] > 0).all() and (np.delete(grads, 4, axis=1) == 0).all()


def test_anchors_are_fitted_to_the_data():
    model = md.models.build("yolov5-tiny")
    model.fit_anchors(np.random.default_rng(0).uniform((200, 4), (400, 8), (200, 2)))
    assert all(width > 20 * height for level in model.levels for width, height in level.shapes)
    assert model.switches.anchors == tuple(level.shapes for level in model.levels)


def test_the_se_switch_adds_a_gated_copy_of_the_coarsest_map():
    model, images = (
        md.models.build("yolov5-eiou-tiny", width=2),
        md.Tensor(np.random.default_rng(0).random((2, 3, 64, 64))),
    )
    block = model.backbone.se.body
    found = model.backbone(images)[2].numpy()
    model.backbone.se = None
    x = model.backbone(images)[2].numpy()
    (w1, b1), (w2, b2) = ([p.numpy().squeeze() for p in layer.parameters()] for layer in (block.reduce, block.expand))
    gate = 1 / (1 + np.exp(-(np.maximum(x.mean(axis=(2, 3)) @ w1.T + b1, 0) @ w2.T + b2)))
    np.testing.assert_allclose(found, x + x * gate[:, :, None, None], atol=1e-5)
