"""Models with experts, on tiny ones of each family."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch.testing import assert_close

import qkernels
from folders import Folder, gptq_tensors
from model_support import TOKENS, distance, generate, logits, need, tiny, transformers
from qkernels._command.main import main
from qkernels.torch import Config, Experts, dequantize, from_pretrained, quantize
from qkernels.torch._activations import NAMES, Activation
from qkernels.torch._moe import pack_experts
from qkernels.torch._stacks import stacks_of
from support import environment, plain_tensors
from torch_support import BACKENDS, assert_same, replayable

ROUTED = {"num_key_value_heads": 4, "num_experts_per_tok": 2, "intermediate_size": 96}
DEEPSEEK = {"n_routed_experts": 4, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1}
LATENT = {"q_lora_rank": 32, "kv_lora_rank": 32, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8}
FAMILIES = {
    "Mixtral": {"num_local_experts": 4},
    "Qwen3Moe": {"num_experts": 4, "moe_intermediate_size": 32},
    "DeepseekV3": DEEPSEEK | LATENT | {"v_head_dim": 16, "moe_intermediate_size": 32},
    "GraniteMoe": {"num_local_experts": 4},
    "GptOss": {"num_local_experts": 4, "head_dim": 16},
    "Llama4": {"num_local_experts": 4, "head_dim": 16, "intermediate_size_mlp": 96},
}
each_family = pytest.mark.parametrize("family", FAMILIES)


def mixture(family="Mixtral"):
    """With experts that count for as much as the rest, and routers that have clear favourites."""
    model = tiny(f"{family}ForCausalLM", **ROUTED | FAMILIES[family])
    for name, parameter in model.named_parameters():
        if ".experts." in name or name.endswith(("gate.weight", "router.weight")):
            torch.nn.init.normal_(parameter, std=0.1 if ".experts." in name else 1)
    return model


def experts_of(model):
    return [module for module in model.modules() if isinstance(module, Experts)]


@each_family
def test_experts_are_quantized_and_routers_are_not(device, family):
    original = mixture(family).to(device)
    model = quantize(copy.deepcopy(original), bits=8)
    assert len(experts_of(model)) == (1 if family == "DeepseekV3" else 2)
    for name, parameter in original.named_parameters():
        if name.endswith(("gate.weight", "router.weight")):
            assert_same(model.get_parameter(name), parameter)
    assert 0 < distance(model, original) < 0.05
    floats = dequantize(copy.deepcopy(model))
    assert floats.state_dict().keys() == original.state_dict().keys()
    assert distance(model, floats) < 1e-4


@each_family
def test_every_way_to_a_folder_and_back_gives_one_model(device, family, tmp_path):
    original = mixture(family)
    original.save_pretrained(tmp_path / "floats")
    model = quantize(copy.deepcopy(original).to(device))
    model.save_pretrained(tmp_path / "saved")
    command = ["quantize", str(tmp_path / "floats"), str(tmp_path / "made"), f"--device={device}"]
    assert main(command) == 0
    empty = quantize(mixture(family).to(device))
    empty.load_state_dict(model.state_dict())
    for other in (
        from_pretrained(tmp_path / "saved", device),
        from_pretrained(tmp_path / "made", device),
        type(model).from_pretrained(tmp_path / "floats", quantization_config=Config()).to(device),
        empty,
    ):
        assert len(experts_of(other)) == len(experts_of(model))
        assert_same(logits(other), logits(model))


@pytest.mark.parametrize("family", ["Mixtral", "GraniteMoe"])
@pytest.mark.parametrize("scheme", ["--symmetric", "--zero-points"])
def test_transformers_alone_gets_the_model_or_an_error(family, scheme, tmp_path):
    need("compressed_tensors")
    model = mixture(family)
    model.save_pretrained(tmp_path / "floats")
    assert main(["quantize", str(tmp_path / "floats"), str(tmp_path / "made"), scheme]) == 0
    if (family, scheme) == ("Mixtral", "--symmetric"):
        theirs = type(model).from_pretrained(tmp_path / "made")
        assert distance(theirs, from_pretrained(tmp_path / "made", "cpu")) < 1e-2
    else:
        with pytest.raises(ValueError, match=r"qkernels\.torch\.from_pretrained"):
            type(model).from_pretrained(tmp_path / "made")


@pytest.mark.parametrize("family", ["Mixtral", "Llama4", "GptOss"])
def test_transformers_alone_never_makes_up_float_experts(family, tmp_path, capsys):
    need("compressed_tensors")
    model = mixture(family)
    model.save_pretrained(tmp_path / "floats")
    command = ["quantize", str(tmp_path / "floats"), str(tmp_path / "made"), "--ignore=*.experts"]
    assert main(command) == 0
    ours = quantize(model, ignore="*.experts")
    ours.save_pretrained(tmp_path / "saved")
    for name in ("made", "saved"):
        assert_same(logits(from_pretrained(tmp_path / name, "cpu")), logits(ours))
        if family == "Llama4" or (family, name) == ("Mixtral", "made"):
            with pytest.raises(ValueError, match=r"qkernels\.torch\.from_pretrained"):
                type(model).from_pretrained(tmp_path / name)
        else:
            assert distance(type(model).from_pretrained(tmp_path / name), ours) < 1e-2
    if family == "Llama4":
        command[2] += "_nf4"
        assert main([*command, "--format=nf4", "--ignore", "*.experts", "*.down_proj"]) == 1
        assert "experts wrongly" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("family", "settings", "router"),
    [
        ("HunYuanMoEV1", {"moe_topk": 2, "head_dim": 16}, "gate.wg"),
        ("Doge", {"is_moe": True, "num_experts_per_tok": 2}, "router_gate"),
    ],
)
def test_the_command_and_quantize_leave_the_same_routers(family, settings, router, tmp_path):
    model = tiny(f"{family}ForCausalLM", num_experts=4, **settings)
    model.save_pretrained(tmp_path / "floats")
    assert main(["quantize", str(tmp_path / "floats"), str(tmp_path / "made")]) == 0
    models = from_pretrained(tmp_path / "made", "cpu"), quantize(model)
    for one in models:
        assert type(one.model.layers[0].mlp.get_submodule(router)) is torch.nn.Linear
    assert_same(*(dict(one.state_dict()) for one in models))


def test_saving_does_not_give_experts_the_old_name_of_another_layer(tmp_path):
    """This family's folders call the gate_proj of attention linear_gate."""
    sizes = {"n_routed_experts": 4, "moe_intermediate_size": 32, "v_head_dim": 16}
    sizes |= {"index_n_heads": 2, "index_head_dim": 16, "pad_token_id": 0}
    model = quantize(tiny("HYV4ForCausalLM", **ROUTED | LATENT | sizes))
    model.save_pretrained(tmp_path)
    assert experts_of(model)
    assert_same(logits(from_pretrained(tmp_path, "cpu")), logits(model))


def test_a_block_that_initializes_its_experts_loads(tmp_path):
    kind = transformers.Qwen3OmniMoeThinkerForConditionalGeneration
    text = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4, "vocab_size": 256}
    text |= ROUTED | FAMILIES["Qwen3Moe"]
    audio = {"encoder_layers": 0, "d_model": 32, "downsample_hidden_size": 4, "output_dim": 64}
    vision = {"depth": 0, "hidden_size": 32, "out_hidden_size": 64}
    original = kind(kind.config_class(text_config=text, audio_config=audio, vision_config=vision))
    original.eval().save_pretrained(tmp_path / "floats")
    quantize(original).save_pretrained(tmp_path / "saved")
    for model in (
        from_pretrained(tmp_path / "saved", "cpu"),
        kind.from_pretrained(tmp_path / "floats", quantization_config=Config()),
    ):
        assert not hasattr(experts_of(model)[0], "down_proj")
        assert_same(logits(model), logits(original))


def test_experts_that_do_not_fit_the_config_are_named(tmp_path):
    quantize(mixture()).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"intermediate_size": 64}))
    with pytest.raises(qkernels.Error, match=r"are \(4, 64, 96, True\), but the layer's"):
        from_pretrained(tmp_path, "cpu")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_adapter_of_experts_is_refused(tmp_path):
    peft, floats = need("peft"), mixture()
    model = quantize(copy.deepcopy(floats))
    model.save_pretrained(tmp_path)
    tuned = peft.get_peft_model(floats, peft.LoraConfig(target_modules="all-linear"))
    tuned.save_pretrained(tmp_path)
    with pytest.raises(qkernels.Error, match="quantized experts take no"):
        from_pretrained(tmp_path, "cpu")
    with pytest.raises(RuntimeError, match="quantized experts take no"):
        peft.PeftModel.from_pretrained(model, tmp_path)


def folder_of(model, path):
    """As other quantizers leave a model: a layer for each expert and projection."""
    model.save_pretrained(path)
    folder = Folder(path)
    folder.config = model.config.to_dict()
    folder.tensors = load_file(path / "model.safetensors")
    folder.floats = dict(folder.tensors)
    folder.layers = [name.removesuffix(".weight") for name in folder.tensors if ".experts." in name]
    return folder


@pytest.mark.parametrize("method", [Folder.gptq, Folder.awq, Folder.compressed])
def test_the_folders_of_other_quantizers(device, method, tmp_path):
    model = mixture("Qwen3Moe")
    folder = method(folder_of(model, tmp_path / "quantized"))
    if method is Folder.compressed:
        folder.settings["config_groups"]["group_0"]["targets"] = [r"re:.*experts.*"]
    floats = folder_of(model, tmp_path / "floats")
    floats.tensors = {name: value.astype(np.float32) for name, value in folder.floats.items()}
    expected = type(model).from_pretrained(floats.save())
    assert distance(from_pretrained(folder.save(), device, torch.float32), expected) < 1e-4

    name, ctx = "model.layers.1.mlp.experts", qkernels.torch.context(device)
    loaded = qkernels.load_checkpoint(folder.path, ctx, experts={"activation": "silu"})
    assert [key for key in loaded if key.startswith(name)] == [name]
    x, ids, weights = torch.randn(5, 64), torch.randint(4, (5, 2)), torch.rand(5, 2)
    assert_close(loaded[name](x, ids, weights), expected.get_submodule(name)(x, ids, weights))
    assert f"{name}.3.up_proj" in qkernels.load_checkpoint(folder.path, ctx)


def test_an_expert_without_the_others_activation_order_is_saved(tmp_path):
    folder = folder_of(mixture("Qwen3Moe"), tmp_path / "quantized").gptq(act_order=True)
    for layer in folder.layers:
        plain = folder.plain(layer, 4)
        if ".experts.0." not in layer:
            plain["g_idx"] = np.roll(plain["g_idx"], 5)
        folder.store(layer, gptq_tensors(plain, 4, "wrap"))
    model = from_pretrained(folder.save(), "cpu", torch.float32)
    model.save_pretrained(tmp_path / "saved")
    assert_same(logits(from_pretrained(tmp_path / "saved", "cpu")), logits(model))


def test_experts_that_are_only_partly_quantized_are_refused(tmp_path, capsys):
    folder = folder_of(mixture("Qwen3Moe"), tmp_path / "floats")
    assert main(["quantize", str(folder.path), str(tmp_path / "out"), "--ignore=*.3.up_proj"]) == 1
    assert "all together" in capsys.readouterr().err
    folder.layers.pop()
    with pytest.raises(qkernels.Error, match="experts must all be quantized"):
        from_pretrained(folder.awq().save(), "cpu")


def test_a_state_with_float_experts_loads_where_they_are_ignored():
    model, other = (quantize(mixture(), ignore="*.experts") for _ in range(2))
    other.load_state_dict(model.state_dict())
    assert_same(logits(other), logits(model))
    with pytest.raises(RuntimeError, match=r'ignore="\*\.experts"'):
        quantize(mixture()).load_state_dict(model.state_dict(), strict=False)


def test_an_activation_is_known_by_what_it_computes():
    module = mixture().model.layers[0].mlp.experts
    for name, expected in {"gelu_pytorch_tanh": "gelu_tanh", "gelu": "gelu", "relu": None}.items():
        module.act_fn = transformers.activations.ACT2FN[name]
        assert (expected and Activation(expected)) == getattr(stacks_of(module), "activation", None)

    module.limit = 2.0
    module._apply_gate = lambda sums: Activation("silu", limit=2).apply(sums, True)
    assert stacks_of(module).activation == Activation("silu", None, 2)
    module._apply_gate = lambda sums: Activation("silu").apply(sums, True).clamp(max=2)
    assert stacks_of(module) is None


def test_a_model_compiles_whole_and_generates(device):
    model = quantize(mixture("GraniteMoe").to(device))
    compiled = torch.compile(model, fullgraph=True, backend=BACKENDS[device])
    assert_close(logits(compiled), logits(model), rtol=1e-4, atol=1e-5)
    assert generate(model) == generate(dequantize(copy.deepcopy(model)))


@pytest.mark.parametrize("family", ["Mixtral", "GptOss", "Llama4"])
def test_gradients_pass_through_experts(device, family):
    model = quantize(mixture(family).to(device))
    floats, tokens = dequantize(copy.deepcopy(model)), TOKENS.to(device)
    for one in (model, floats):
        one(tokens, labels=tokens).loss.backward()
    for name, parameter in model.named_parameters():
        assert_close(parameter.grad, floats.get_parameter(name).grad, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("activation", NAMES)
def test_the_operator_and_its_gradients(device, rng, activation):
    shapes = {"up": (32, 32), "down": (32, 32)} | (
        {} if activation == "relu2" else {"gate": (32, 32)}
    )
    keywords = {
        name: [plain_tensors(rng, *shape) for _ in range(2)] for name, shape in shapes.items()
    }
    keywords |= {"bits": 4, "activation": activation, "weight_on": "input"}
    block = pack_experts(torch.device(device), "plain", keywords)
    x, weights = ((torch.randn(3, n, device=device) / 8).requires_grad_() for n in (32, 2))
    ids = torch.tensor([[0, 2], [1, -1], [2, 2]], device=device)
    places = torch.tensor([1, -1, 0], dtype=torch.int32, device=device)

    def call(x, weights):
        return torch.ops.qkernels.moe(x, ids, weights, block, places)

    with pytest.warns(UserWarning, match="double precision"):
        torch.autograd.gradcheck(
            call, (x, weights), eps=1e-3, atol=2e-3, rtol=1e-2, nondet_tol=1e-5
        )
    if activation == "silu":
        torch.library.opcheck(torch.ops.qkernels.moe, (x, ids, weights, block, places))
        turned = x.detach().T.contiguous().T
        arguments = turned, turned, ids, weights.detach(), block, places
        torch.library.opcheck(torch.ops.qkernels.moe_backward, arguments)


def test_a_graph_replays_new_routing_and_new_weights(gpu):
    first, second = (experts_of(quantize(mixture().to(gpu, torch.float16)))[0] for _ in range(2))
    x, weights = torch.randn(3, 64, device=gpu).half(), torch.rand(3, 2, device=gpu)
    ids = torch.zeros(3, 2, dtype=torch.int64, device=gpu)
    replay = replayable(lambda: first(x, ids, weights))
    ids.random_(4)
    first.load_state_dict(second.state_dict())
    assert_same(replay(), second(x, ids, weights))


def test_the_expert_parallel_example(device, tmp_path):
    ranks = 2 if device == "cpu" else min(2, torch.cuda.device_count())
    example = Path(__file__).parents[4] / "examples/tensor_parallel/experts.py"
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    path = folder_of(mixture(), tmp_path).awq().save()
    arguments = [f"--nproc-per-node={ranks}", example, path, *["--cpu"] * (device == "cpu")]
    output = subprocess.check_output([sys.executable, *launch, *arguments], env=environment())
    assert f"{4 // ranks} of width 96".encode() in output
    assert f"{ranks} ranks on {'gloo' if device == 'cpu' else 'nccl'} differ".encode() in output


def test_stored_shares_of_the_width_add_up_with_their_biases(tmp_path):
    quantize(mixture("GptOss")).save_pretrained(tmp_path)
    stored = qkernels.Checkpoint(tmp_path).experts["model.layers.0.mlp.experts"]
    inputs = torch.randn(5, 64), torch.randint(4, (5, 2)), torch.rand(5, 2)
    whole, *shares = (
        stored.pack(qkernels.torch.context("cpu"), width=width, activation="swiglu_oai")(*inputs)
        for width in (None, range(40), range(40, 96))
    )
    assert_close(sum(shares), whole)
