"""torch.ops.qkernels, under PyTorch's tracers and transforms."""

import gc
import weakref

import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import qkernels.torch
from qkernels.torch import EmbeddingBag, Linear, _blocks
from support import refused
from torch_support import assert_same, replayable

N, K = 24, 64
ops = torch.ops.qkernels


def make(device, **scheme):
    """Frozen, so that a plain call takes the path that avoids the dispatcher."""
    return Linear.from_float(nn.Linear(K, N, device=device), **scheme).requires_grad_(False)


def twin_of(layer):
    matrix = layer.weight.clone()
    return lambda x: nn.functional.linear(x, matrix, layer.bias)


TRACERS = {
    "make_fx": lambda layer, x: make_fx(layer)(x),
    "make_fx before dispatch": lambda layer, x: make_fx(layer, pre_dispatch=True)(x),
    "export": lambda layer, x: torch.export.export(layer, (x,)).module(),
    "fx": lambda layer, x: torch.fx.symbolic_trace(layer),
    "jit": lambda layer, x: torch.jit.trace(layer, x),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_computes_the_product_of_new_inputs(device, tracer):
    layer, (x, other) = make(device), torch.randn(2, 3, K, device=device)
    traced = TRACERS[tracer](layer, x)
    assert_same(traced(other), layer(other))


TRANSFORMS = {
    "vmap": lambda f, x: func.vmap(f, in_dims=1)(x.T),
    "grad": lambda f, x: func.grad(lambda x: f(x).square().sum())(x),
    "gradients by sample": lambda f, x: func.vmap(func.grad(lambda x: f(x).square().sum()))(x),
    "jvp": lambda f, x: func.jvp(f, (x,), (x.flip(0),)),
    "jacfwd": lambda f, x: func.jacfwd(f)(x[0]),
    "hessian": lambda f, x: func.hessian(lambda x: f(x).square().sum())(x[0]),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_gives_what_it_does_for_floats(device, transform):
    layer, x = make(device), torch.randn(3, K, device=device)
    actual, expected = (TRANSFORMS[transform](f, x) for f in (layer, twin_of(layer)))
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_the_operator_itself_follows_a_transform():
    layer, x = make("cpu"), torch.randn(K)
    jacobian = func.jacrev(lambda x: ops.matmul(x, layer.block, None, N, False))(x)
    assert_close(jacobian, layer.weight)


FORMS = {
    "dense": lambda values: values,
    "strided": lambda values: torch.stack([values, values + 1], -1)[..., 0],
    "negated lazily": lambda values: torch._neg_view(-values),
}


@pytest.mark.parametrize("shape", [(K,), (0, K), (2, 3, K)])
@pytest.mark.parametrize("bias_form", FORMS)
@pytest.mark.parametrize("x_form", FORMS)
def test_operands_of_any_form_give_the_weights_own_product(device, x_form, bias_form, shape):
    layer, x = make(device), torch.randn(shape, device=device, dtype=torch.bfloat16)
    y = ops.matmul(FORMS[x_form](x), layer.block, FORMS[bias_form](layer.bias), N, False)
    assert_same(y, _blocks.weights_on(layer.block).matmul(x, layer.bias))


def test_a_layer_works_in_the_current_stream(gpu):
    layer, (x, late) = make(gpu), torch.randn(2, 3, K, device=gpu)
    expected = layer(late)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert_same(layer(x.copy_(late)), expected)


def test_forward_mode_has_the_tangents_of_input_and_bias(device):
    layer, (x, dx) = make(device), torch.randn(2, 3, K, device=device)
    with forward_ad.dual_level():
        y = layer(forward_ad.make_dual(x, dx))
        assert_close(forward_ad.unpack_dual(y).tangent, dx @ layer.weight.T, atol=1e-4, rtol=1e-4)
        y = ops.matmul(x, layer.block, forward_ad.make_dual(layer.bias, dx[0, :N]), N, False)
        assert_same(forward_ad.unpack_dual(y).tangent, dx[0, :N].expand(3, N))


def test_a_bag_raises_for_the_derivatives_that_it_lacks():
    bag = EmbeddingBag.from_float(nn.EmbeddingBag(9, 32, mode="sum"))
    indices, factors = torch.tensor([[1, 2]]), torch.ones(1, 2)
    with forward_ad.dual_level(), refused("has no derivative"):
        bag(indices, None, forward_ad.make_dual(factors, factors))
    with refused("has no derivative"):
        func.jvp(lambda factors: bag(indices, None, factors), (factors,), (factors,))
    with pytest.raises(RuntimeError, match="no autograd formula"):
        bag(indices, None, factors.requires_grad_()).sum().backward()


def test_functional_calls_use_the_tensors_that_they_are_given(device):
    layers, x = [make(device), make(device)], torch.randn(3, K, device=device)
    expected = torch.stack([layer(x) for layer in layers])
    tensors = dict(layers[1].named_parameters()), dict(layers[1].named_buffers())
    assert_same(func.functional_call(layers[0], tensors, x), expected[1])
    ensemble = func.vmap(lambda tensors: func.functional_call(layers[0], tensors, x))
    assert_same(ensemble(func.stack_module_state(layers)), expected)
    with refused("only load_state_dict can replace it"):
        func.functional_call(layers[0], {"codes": layers[1].state_dict()["codes"]}, x)
    with refused("can be neither changed nor trained"):
        func.functional_call(layers[0], {"weight": torch.ones(N, K, device=device)}, x)
    assert_same(layers[0](x), expected[0])


def test_a_block_is_all_that_an_operator_needs(device):
    layer, other, x = make(device), make(device), torch.randn(3, K, device=device)
    expected, block, copied = layer(x), layer.block, layer.block.clone()
    bias, handle = layer.bias, weakref.ref(_blocks.weights_on(block))
    del layer
    gc.collect()
    assert _blocks.weights_on(block) is handle()
    for one in (block, copied):
        assert_same(ops.matmul(x, one, bias, N, False), expected)
    assert_same(ops.matmul(x, copied.share_memory_(), bias, N, False), expected)
    assert_same(ops.matmul(x, copied.copy_(other.block), other.bias, N, False), other(x))
    del block
    assert handle() is None


def test_a_graph_is_captured_on_a_block_whose_layer_is_gone(gpu):
    layer, x = make(gpu), torch.randn(3, K, device=gpu)
    expected, block, bias = layer(x), layer.block, layer.bias
    del layer
    gc.collect()
    assert_same(replayable(lambda: ops.matmul(x, block, bias, N, False))(), expected)


def test_wrong_arguments_are_refused():
    layer, x = make("cpu"), torch.randn(3, K)
    with refused(r"must have shape \(3, 24\)"):
        ops.matmul(x, layer.block, None, N + 1, False)
    for wrong in (x[:, 1:].clone(), x[0, 0]):
        with refused(f"last dimension to be {K}"):
            layer(wrong)
    with refused("x has type int32"):
        layer(x.int())
    for wrong in (torch.ones(N + 1), torch.ones(2, N)):
        with refused("bias has shape"):
            ops.matmul(x, layer.block, wrong, N, False)
    with refused("must be a module's block"):
        ops.matmul(x, x, None, N, False)
    with pytest.raises(qkernels.Error, match="block"):
        ops.matmul(x, torch.zeros_like(layer.block), None, N, False)


WRITES = [
    lambda layer: layer.weight.zero_(),
    lambda layer: layer.weight.data.add_(1),
    lambda layer: layer.weight.detach().T[0].mul_(2),
    lambda layer: layer.weight.chunk(2)[1].zero_(),
    lambda layer: layer.weight.__setitem__(0, 1),
    lambda layer: torch.ones(N, K, out=layer.weight),
    lambda layer: torch._foreach_mul_([layer.weight], 2),
    lambda layer: nn.init.xavier_normal_(layer.weight),
    lambda layer: layer.scales.mul_(2),
    lambda layer: layer.reset_parameters(),
    lambda layer: layer.weight.requires_grad_(),
    lambda layer: setattr(layer.weight, "data", torch.ones(N, K)),
    lambda layer: setattr(layer, "weight", nn.Parameter(torch.ones(N, K))),
]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_writing_the_weight_raises(mode):
    layer = make("cpu")
    for write in WRITES:
        with mode(), refused("can be neither changed nor trained"):
            write(layer)
    with pytest.raises(ValueError, match="read-only"):
        layer.weight.numpy()[0] = 1


def test_the_weight_reads_as_any_tensor():
    layer = make("cpu")
    floats = layer.weight.clone()
    assert {type(floats), type(layer.weight * 2), type(layer.weight.half())} == {torch.Tensor}
    assert_same(floats.zero_().copy_(layer.weight), torch.tensor(layer.weight.tolist()))
    assert repr(layer.weight) == repr(floats)
    layer.weight.requires_grad = False
