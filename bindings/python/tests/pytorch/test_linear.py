"""qkernels.torch.Linear."""

import copy
import gc
import io

import pytest
import torch
from safetensors.torch import load, save
from torch import nn

import qkernels.torch
from qkernels.torch import Linear
from support import refused
from torch_support import BACKENDS, assert_same, replayable

N, K = 48, 192
SCHEMES = [
    {"bits": 4},
    {"bits": 3, "group_size": 64, "symmetric": False},
    {"bits": 8, "group_size": -1},
    {"codebook": "E8P12RVQ3B"},
]


def make(device, dtype=torch.float16, bias=True, **scheme):
    return Linear.from_float(nn.Linear(K, N, bias, device, dtype), **scheme)


def inputs(device, dtype=torch.float16):
    return torch.randn(2, 3, K, device=device, dtype=dtype)


def assert_near(actual, expected):
    bound = {torch.float16: 2e-3, torch.bfloat16: 1e-2, torch.float32: 1e-5}[actual.dtype]
    assert actual.shape == expected.shape
    assert (actual.double() - expected).norm() <= bound * expected.norm()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_outputs_and_gradients_are_those_of_its_weights(device, dtype, scheme):
    floats = nn.Linear(K, N, device=device, dtype=dtype)
    layer = Linear.from_float(floats, **scheme)
    exact = qkernels.torch.context(device).quantize(floats.weight, **scheme).dequantize()
    matrix = torch.from_numpy(exact).to(device, torch.float64)
    x = inputs(device, dtype).requires_grad_()
    y = layer(x)
    assert_near(y, x.double() @ matrix.T + floats.bias.double())
    with torch.no_grad():
        assert_same(layer(x), y)

    upstream = torch.randn_like(y)
    y.backward(upstream)
    assert_near(x.grad, upstream.double() @ matrix)
    assert_near(layer.bias.grad, upstream.double().sum((0, 1)))
    assert_near(layer.weight, matrix)


def test_second_gradients_and_a_layer_that_is_gone(device):
    layer = make(device, torch.float32, bias=False)
    matrix, x = layer.weight.double(), inputs(device, torch.float32).requires_grad_()
    loss = layer(x).square().sum() / 2
    del layer
    gc.collect()
    (gradient,) = torch.autograd.grad(loss, x, create_graph=True)
    gradient.sum().backward()
    assert_near(x.grad, torch.ones_like(x).double() @ matrix.T @ matrix)


def test_a_layer_made_in_inference_mode_still_passes_gradients(device):
    floats = nn.Linear(K, N, False, device)
    with torch.inference_mode():
        layer = Linear.from_float(floats)
    x = inputs(device, torch.float32).requires_grad_()
    layer(x).sum().backward()
    assert_near(x.grad[0, 0], layer.weight.double().sum(0))


def test_gated_weights_give_an_ordinary_layer(device):
    weights = qkernels.torch.context(device).quantize(torch.randn(8, 64), gated=True)
    layer, x = Linear.from_weights(weights), torch.randn(3, 64, device=device)
    expected = x.cpu() @ torch.from_numpy(weights.dequantize()).T
    assert (layer(x).cpu() - expected).norm() < 1e-3 * expected.norm()
    Linear(64, 8, bias=False).load_state_dict(layer.state_dict())


def test_autocast(device):
    layer, x = make(device, torch.float32), inputs(device, torch.float32)
    with torch.autocast(torch.device(device).type, torch.bfloat16):
        y = layer(x)
    assert_same(y, layer(x.bfloat16()))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_state_loads_into_an_empty_layer_or_over_other_weights(device, scheme):
    layer, x = make(device, **scheme), inputs(device)
    state = load(save(layer.state_dict()))
    for other in (Linear(K, N, device=device, dtype=torch.float16), make(device, bits=2)):
        other.load_state_dict(state)
        assert_same(other(x), layer(x))
    on_meta = Linear(K, N, device="meta", dtype=torch.float16)
    on_meta.load_state_dict(state, assign=True)
    assert_same(on_meta.to(device)(x), layer(x))


def test_the_stored_form_keeps_its_meaning(device):
    state = {
        "codes": torch.tensor([[0, 7, 15, 3]], dtype=torch.uint8),
        "scales": torch.tensor([[0.5, 2]], dtype=torch.float16),
        "zeros": torch.tensor([[1, 8]], dtype=torch.uint8),
        "bits": torch.tensor(4),
        "group_size": torch.tensor(2),
    }
    layer = Linear(4, 1, bias=False, device=device)
    layer.load_state_dict(state)
    assert layer.weight.tolist() == [[-0.5, 3, 14, -10]]
    assert_same(dict(layer.state_dict()), state)


def test_the_stored_form_of_a_codebook_keeps_its_meaning(device):
    """Code 0 is eight times 3/4, and row 56 of the 3-bit codebook's residuals is zero."""
    state = {
        "codes": torch.full((16, 8), 56 << 16, dtype=torch.int32),
        "codebook_id": torch.tensor(18),
        "resid_scale_override": torch.tensor(2.5, dtype=torch.float64),
    }
    layer = Linear(64, 16, bias=False, device=device)
    layer.load_state_dict(state)
    assert_same(layer.weight.cpu(), torch.full((16, 64), 0.75))
    assert_same(dict(layer.state_dict()), state)


def test_a_bad_state_is_named_and_changes_nothing(device):
    model, x = nn.Sequential(make(device)), inputs(device)
    state, expected = model.state_dict(), model(x)
    bad_states = {
        r"0: the weights have shape \(8, 192\)": {
            k: v[:8] for k, v in state.items() if v.ndim == 2
        },
        "0: .*codes": {"0.codes": state["0.codes"] + 16},
        "0: bits has shape": {"0.bits": torch.ones(2)},
    }
    for message, change in bad_states.items():
        with pytest.raises(RuntimeError, match=message):
            model.load_state_dict(state | change)
    with pytest.raises(RuntimeError, match=r'(?s)Missing .*"0.codes".*Unexpected .*"0.weight"'):
        model.load_state_dict({"0.weight": torch.ones(N, K), "0.bias": state["0.bias"]})
    assert_same(model(x), expected)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_moving_and_casting_keep_the_weights(device, scheme):
    layer = make("cpu", torch.float32, **scheme)
    state = {name: value for name, value in layer.state_dict().items() if name != "bias"}
    expected = layer.weight.double()
    layer.to(device, torch.bfloat16)
    x = inputs(device, torch.bfloat16)
    assert layer.bias.dtype == layer.weight.dtype == torch.bfloat16
    assert_near(layer(x), x.double() @ expected.to(device).T + layer.bias.double())
    back = layer.cpu().float().state_dict()
    assert_same({name: back[name] for name in state}, state)


def test_a_layer_without_weights_or_on_another_device_says_so():
    with refused("has no weights yet"):
        make("cpu").to("meta").to_empty(device="cpu")(inputs("cpu"))
    with refused("the input is on meta, but the module is on cpu"):
        make("cpu")(inputs("meta"))


def test_copies_and_pickles_hold_no_block(device):
    layer, x, file = make(device), inputs(device), io.BytesIO()
    torch.save(layer, file)
    assert layer._bytes.cpu().numpy().tobytes()[:64] not in file.getvalue()
    file.seek(0)
    for twin in (copy.deepcopy(layer), torch.load(file, weights_only=False)):
        assert_same(twin(x), layer(x))
        twin.load_state_dict(make(device).state_dict())
        assert not twin(x).equal(layer(x))


def test_one_compiled_graph_serves_every_layer_of_a_shape(device):
    def step(layer, x):
        return layer(x)

    compiled = torch.compile(step, fullgraph=True, backend=BACKENDS[device])
    with torch._dynamo.config.patch(error_on_recompile=True):
        for layer in (make(device), make(device)):
            x = inputs(device).requires_grad_()
            results = [run(layer, x) for run in (compiled, step)]
            assert_same(*results)
            assert_same(*(torch.autograd.grad(y, x, results[1])[0] for y in results))


def test_the_operator_is_described_truly(device):
    layer = make(device)
    arguments = inputs(device).requires_grad_(), layer._bytes, layer.bias, N, False
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    results = torch.library.opcheck(torch.ops.qkernels.matmul, arguments, test_utils=checks)
    assert results == dict.fromkeys(checks, "SUCCESS")


@pytest.mark.parametrize("rows", [1, 70])
def test_a_cuda_graph_sees_new_inputs_and_newly_loaded_weights(gpu, rows):
    layer, other = make(gpu), make(gpu)
    x = torch.zeros(rows, K, device=gpu, dtype=torch.float16)
    replay = replayable(lambda: layer(x))
    x.normal_()
    assert_same(replay(), layer(x))
    layer.load_state_dict(other.state_dict())
    assert_same(replay(), other(x))
