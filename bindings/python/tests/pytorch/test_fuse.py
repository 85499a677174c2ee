"""A fused model computes and stores what it did before."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import qkernels.torch
from model_support import TOKENS, distance, generate, logits, need, tiny, transformers
from qkernels.torch import Linear, dequantize, from_pretrained, fuse, quantize, unfuse
from support import refused
from torch_support import BACKENDS, assert_same, replayable

ops = torch.ops.qkernels
FOUR_PRODUCTS = ["fused_matmul"] * 4
FUSED = [*FOUR_PRODUCTS, *FOUR_PRODUCTS, "matmul"]


def make(family="Llama", scheme=None, **settings):
    """transformers starts norms and biases at values that would hide a mistake."""
    model = tiny(f"{family}ForCausalLM", num_key_value_heads=2, initializer_range=0.1, **settings)
    for name, parameter in model.named_parameters():
        if "norm" in name or "bias" in name:
            nn.init.uniform_(parameter, 0.5, 1.5)
    return quantize(model, **scheme or {})


def fused_copy(model):
    twin = copy.deepcopy(model)
    assert fuse(twin) == {}
    return twin


def calls(model):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.namespace == "qkernels":
                names.append(function.name().removeprefix("qkernels::"))
            return function(*args, **(kwargs or {}))

    names = []
    with Watch():
        logits(model)
    return names


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"}),
        ("Llama", {"hidden_act": "relu2", "rms_norm_eps": 0.1, "scheme": {"bits": 8}}),
        ("Mistral", {"sliding_window": 3, "hidden_act": "gelu_pytorch_tanh"}),
        ("Qwen2", {"scheme": {"bits": 3, "group_size": 48}}),
        ("Qwen3", {"head_dim": 32}),
    ],
)
def test_a_layer_becomes_four_products_with_the_same_results(device, family, settings):
    model = make(family, **settings).to(device)
    fused = fused_copy(model)
    assert calls(fused) == FUSED
    assert distance(fused, model) < 1e-4
    assert generate(fused) == generate(model)
    assert fused.get_memory_footprint() <= model.get_memory_footprint()
    assert_same(fused.state_dict(), model.state_dict())
    assert distance(fused.half(), model) < 1e-2


def test_the_attention_of_a_mixture_of_experts():
    sizes = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 32}
    model = make("Qwen3Moe", mlp_only_layers=[0], **sizes)
    fused = copy.deepcopy(model)
    assert fuse(fused) == {"model.layers.1.mlp": "mlp is a Qwen3MoeSparseMoeBlock"}
    assert distance(fused, model) < 1e-4


def test_it_stays_fused_when_it_is_saved_copied_and_moved(device, tmp_path):
    model = make()
    fused = fused_copy(model)
    fused.save_pretrained(tmp_path)
    assert_same(logits(from_pretrained(tmp_path, "cpu")), logits(model))
    layers = pickle.loads(pickle.dumps(fused.model.layers))
    for twin in (copy.deepcopy(fused), fused):
        assert calls(twin.to(device)) == FUSED
        assert distance(twin, model) < 1e-4
        fused.model.layers = layers


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("scheme", [{}, {"bits": 8}])
def test_a_state_loads_into_it(scheme, assign):
    fused, other = fused_copy(make("Qwen2")), make("Qwen2", scheme)
    blocks = [layer.mlp.up_proj._bytes for layer in fused.model.layers]
    fused.load_state_dict(other.state_dict(), assign=assign)
    assert calls(fused) == FUSED
    assert distance(fused, other) < 1e-4
    assert (blocks[0] is fused.model.layers[0].mlp.up_proj._bytes) == (not assign and not scheme)


def test_entries_come_one_at_a_time_or_are_written():
    loaded, written, other = fused_copy(make()), fused_copy(make()), make()
    entries = written.state_dict()
    for name, value in other.state_dict().items():
        loaded.load_state_dict({name: value}, strict=False)
        entries[name].copy_(value)
    for model in (loaded, written):
        assert calls(model) == FUSED
        assert distance(model, other) < 1e-4


def doubled(module, args, y):
    return (2 * y[0], y[1]) if isinstance(y, tuple) else 2 * y


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("input_layernorm", "self_attn"),
        ("self_attn", "self_attn"),
        ("self_attn.k_proj", "self_attn"),
        ("self_attn.o_proj", "self_attn.o_proj"),
        ("post_attention_layernorm", "mlp"),
        ("mlp.act_fn", "mlp"),
        ("mlp.up_proj", "mlp"),
        ("mlp.down_proj", "mlp.down_proj"),
    ],
)
def test_a_hook_is_obeyed_whenever_it_comes(name, left):
    model = make()
    fused = fused_copy(model)
    for one in (model, fused):
        one.model.layers[1].get_submodule(name).register_forward_hook(doubled)
    assert distance(fused, model) < 1e-4
    assert fuse(fused) == {f"model.layers.1.{left}": f"{name.split('.')[-1]} has hooks"}
    assert "dequantize" not in calls(fused)
    assert distance(fused, model) < 1e-4


def test_hidden_states_and_attentions_can_be_asked_for():
    model = make(attn_implementation="eager")
    fused, asked = fused_copy(model), {"output_hidden_states": True, "output_attentions": True}
    actual, expected = (one(TOKENS, use_cache=False, **asked) for one in (fused, model))
    assert_close(dict(actual), dict(expected), atol=1e-4, rtol=1e-4)
    assert calls(fused) == FUSED


def test_it_says_why_it_leaves_layers_alone(folder):
    model = quantize(
        make(scheme={"ignore": ["*.0.*.v_proj", "*.1.*.up_proj"]}), 8, ignore="*.v_proj"
    )
    expected = copy.deepcopy(model)
    assert fuse(model) == {
        "model.layers.0.self_attn": "v_proj is not quantized",
        "model.layers.1.mlp": "gate_proj, up_proj cannot be joined: their formats differ",
    }
    assert distance(model, expected) < 1e-4
    assert "QuIP#" in fuse(make(scheme={"codebook": "E8P12"}))["model.layers.0.mlp"]
    ordered = from_pretrained(folder.gptq(act_order=True).save(), "cpu")
    assert "activation orders differ" in fuse(ordered)["model.layers.0.mlp"]
    with refused("has no decoder layer of Llama", qkernels.Status.UNSUPPORTED):
        fuse(quantize(tiny("GPT2LMHeadModel")))


def test_one_activation_order_is_joined(device):
    model, order = make().to(device), torch.randperm(64, dtype=torch.int32) // 32
    names = [name for name in model.state_dict() if name.endswith("weight_scale")]
    orders = {name.replace("scale", "g_idx"): order for name in names if "down" not in name}
    model.load_state_dict(model.state_dict() | orders)
    assert distance(fused_copy(model), model) < 1e-4


def test_adapters_before_and_after():
    peft = need("peft")
    config = peft.LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    model = make()
    fused = fused_copy(model)
    for one in (model, fused):
        torch.manual_seed(1)
        peft.get_peft_model(one, config)
    assert distance(fused, model) < 1e-4
    assert set(fuse(fused).values()) == {"q_proj has an adapter", "down_proj has an adapter"}
    assert distance(fused, model) < 1e-4


def test_accelerate_dispatches_it(device, tmp_path):
    model = make()
    fused = need("accelerate").disk_offload(fused_copy(model), tmp_path, torch.device(device))
    assert distance(fused, model) < 1e-4


def test_training_needs_it_unfused():
    model = make()
    fused = fused_copy(model)
    assert distance(dequantize(copy.deepcopy(fused)), model) < 1e-4
    with refused(r"no derivative.*unfuse\(model\)"):
        fused(TOKENS, labels=TOKENS).loss.backward()
    unfuse(fused)
    assert list(map(type, fused.modules())) == list(map(type, model.modules()))
    assert_same(logits(fused), logits(model))
    fused(TOKENS, labels=TOKENS).loss.backward()


def test_generating_with_one_compiled_graph(device):
    model = make("Qwen2").to(device)
    fused, mode = fused_copy(model), None if device == "cpu" else "reduce-overhead"
    compiling = transformers.CompileConfig(fullgraph=True, backend=BACKENDS[device], mode=mode)
    compiling._compile_all_devices = True
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    tokens = generate(fused, cache_implementation="static", compile_config=compiling)
    assert tokens == generate(model)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs + 1


@pytest.mark.parametrize(("family", "length"), [("Mistral", 9), ("Qwen3", 9), ("Qwen3", 200)])
@torch.no_grad()
def test_a_compiled_step_of_a_padded_batch_copies_no_short_cache(family, length):
    def backend(graph, _inputs):
        targets.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    model, targets, results = make(family, num_hidden_layers=1, sliding_window=5), [], []
    tokens, mask = torch.arange(14).view(2, 7), torch.ones(2, 7, dtype=torch.long)
    mask[1, :4] = 0
    fused = fused_copy(model)
    for one, step in (
        (model, model),
        (fused, torch.compile(fused, backend=backend, fullgraph=True)),
    ):
        cache = transformers.StaticCache(model.config, max_cache_len=length)
        one(tokens[:, :6], mask[:, :6], past_key_values=cache)
        results.append(step(tokens[:, 6:], mask, past_key_values=cache).logits)
    assert_close(*results, atol=1e-4, rtol=1e-4)
    assert any("scaled_dot_product" in target for target in targets) == (length > 9)


def test_a_cuda_graph_sees_newly_loaded_weights(gpu):
    fused, other = fused_copy(make()).to(gpu), make().to(gpu)
    x = torch.randn(1, 3, 64, device=gpu)
    angles = other.model.rotary_emb(x, torch.arange(3, device=gpu)[None])

    def step(model):
        return model.model.layers[0](x, position_embeddings=angles)

    step(fused)
    replay = replayable(lambda: step(fused))
    fused.load_state_dict(other.state_dict())
    assert_close(replay(), step(other), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("rows", [0, 1, 70])
def test_the_operator(device, rows):
    layer = Linear.from_float(nn.Linear(64, 24, device=device)).requires_grad_(False)
    x, gain = torch.randn(rows, 65, device=device)[:, 1:], torch.randn(64, device=device)
    addend = torch.randn(rows, 24, device=device)
    arguments = x, layer.block, layer.bias, 24, addend, gain
    options = {"norm_eps": 0.5, "activation": "silu"}
    expected = nn.functional.silu(layer(nn.functional.rms_norm(x, [64], gain, 0.5))) + addend
    assert_close(ops.fused_matmul(*arguments, **options), expected, atol=1e-4, rtol=1e-4)
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(ops.fused_matmul, arguments, options, test_utils=checks)
    with refused("no derivative"):
        torch.func.jvp(lambda x: ops.fused_matmul(x, *arguments[1:]), (x,), (x,))


def test_the_operator_is_batch_invariant_if_asked(device):
    layer = Linear.from_float(nn.Linear(1024, 48, False, device))
    x = torch.randn(70, 1024, device=device)
    one, many = (
        ops.fused_matmul(v, layer.block, None, 48, batch_invariant=True) for v in (x[:1], x)
    )
    assert_same(one, many[:1])
