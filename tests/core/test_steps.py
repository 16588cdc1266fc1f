import collections
import copy

import numpy as np
import pytest
from core_support import assert_close, leaf, normal, on_every_device

import minidet as md
from minidet.ops import Selection


@on_every_device
def test_upload_keeps_the_structure_and_a_selection_indexes_like_its_key(device):
    values, key = normal(2, 3, 4, 5), np.s_[[1, 1, 0], :, [3, 3, -1]]
    given = md.upload(md.Inputs(x=values, parts=[md.Inputs(rate=2, picked=Selection.of(values.shape, key))]), device)
    assert_close(given.x[given.parts[0].picked] * given.parts[0].rate, 2 * values[key])
    with pytest.raises(ValueError, match="does not fit shape"):
        given.x[:1][given.parts[0].picked]


def test_what_cannot_be_uploaded_or_replayed():
    with pytest.raises(TypeError, match="real numbers"):
        md.upload(md.Inputs(x="text"))
    with pytest.raises(ValueError, match="on device 'reference'"):
        md.Tensor([1, 2])[md.upload(md.Inputs(key=Selection.of((2,), [0])), "reference").key]
    with pytest.raises(TypeError, match="what `upload` gives"):
        md.replayed(lambda given: given.x, "cpu")(md.Inputs(x=np.ones(2)))


@on_every_device
def test_a_rate_on_the_device_steps_like_a_number(device):
    a, b = leaf([1, 2], device), leaf([1, 2], device)
    for x, lr in ((a, 0.1), (b, b.new_tensor(0.1))):
        x.grad = x.new_tensor([3, -4])
        md.optim.AdamW([x], lr=lr).step()
    assert_close(b, a, 0)
    assert_close(a, [0.899, 2.098])


@pytest.mark.parametrize(("zero", "expected"), [(False, [np.nan, 3]), (True, [0, 0])])
def test_clipping_a_gradient_that_is_not_finite(zero, expected):
    x = leaf([0, 0], "cpu")
    x.grad = md.Tensor([np.nan, 3])
    assert np.isnan(md.optim.clip_grad_norm_([x], 1, zero_nonfinite=zero).item())
    np.testing.assert_equal(x.grad.numpy(), np.array(expected, np.float32))


@pytest.mark.parametrize("name", ["yolov5-eiou-tiny", "ghost-yolov3-tiny", "enhanced-ssd-tiny"])
def test_a_folded_model_has_no_batch_norm_and_the_same_maps(name):
    model, images = md.models.build(name, seed=0), md.Tensor(normal(2, 3, 128, 128))
    for i, (_, norm) in enumerate(each for each in model.named_modules() if isinstance(each[1], md.nn.BatchNorm2d)):
        norm.momentum = 1
        norm.bias.copy_(normal(len(norm.bias), seed=i))
    model(images)  # the running statistics become the batch's
    folded = md.nn.fold(copy.deepcopy(model))
    assert not any(isinstance(module, md.nn.BatchNorm2d) for _, module in folded.named_modules())
    with md.no_grad():
        for found, expected in zip(folded(images), model.eval()(images)):
            assert_close(found, expected, 1e-3)


def test_folding_finds_blocks_wherever_a_module_holds_them():
    Pair = collections.namedtuple("Pair", "first second")

    class Holder(md.nn.Module):
        def __init__(self):
            a, b, c, d, e = (md.nn.ConvBlock(2, 2) for _ in range(5))
            self.plain, self.named, self.nested = (a, b), Pair(c, md.ops.relu), {"deep": [[d], (e,)]}

        def forward(self, x):
            (d,), (e,) = self.nested["deep"]
            return md.nn.Sequential(*self.plain, self.named.first, self.named.second, d, e)(x)

    model, x = Holder().to("reference").eval(), md.Tensor(normal(1, 2, 3, 3), device="reference", dtype="float32")
    expected = model(x)
    md.nn.fold(model)
    assert not any(isinstance(module, md.nn.BatchNorm2d) for _, module in model.named_modules())
    assert_close(model(x), expected)


@pytest.mark.parametrize("hooked", [False, True])
def test_folding_joins_a_convolution_with_its_activation_unless_a_hook_would_be_lost(hooked):
    model, x = md.nn.Sequential(md.nn.Sequential(md.nn.Conv2d(3, 4, 1), md.ops.relu)), md.Tensor(np.ones((1, 3, 2, 2)))
    if hooked:
        model.layers[0].layers[0].register_forward_hook(lambda _, __, y: y + 5)
    before = model(x).numpy()
    np.testing.assert_allclose(md.nn.fold(model)(x).numpy(), before, rtol=1e-6)
    assert isinstance(model.layers[0], md.nn.Sequential) == hooked
