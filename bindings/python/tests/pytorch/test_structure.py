"""`qkernels quantize` on models whose structure only transformers can tell."""

import json

import pytest
import torch
from safetensors.torch import save_model

import qkernels.torch
from qkernels._command.main import main

transformers = pytest.importorskip("transformers", reason="NOT TESTED WITH transformers")

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 64}
DECODER = SIZES | {"intermediate_size": 32, "num_key_value_heads": 2}


def save(family, path, **settings):
    kind = getattr(transformers, family)
    model = kind(kind.config_class(**settings)).eval()
    model.save_pretrained(path)
    return model


def quantize(source, out):
    return main(["quantize", str(source), str(out), "--device=cpu"])


def bits_of_layers(path):
    return {name: one.params["bits"] for name, one in qkernels.Checkpoint(path).layers.items()}


def test_each_linear_layer_is_found_and_a_classifier_is_a_head(tmp_path):
    sizes = {"d_model": 32, "d_inner": 32, "n_head": 2, "d_head": 16, "block_sizes": [1]}
    model = save("FunnelForSequenceClassification", tmp_path / "model", **sizes, vocab_size=64)
    assert quantize(tmp_path / "model", tmp_path / "out") == 0
    linears = [name for name, one in model.named_modules() if type(one) is torch.nn.Linear]
    assert bits_of_layers(tmp_path / "out") == {
        name: 8 if name.startswith("classifier.") else 4 for name in linears
    }


def test_a_tied_head_beside_other_blocks_than_llamas(tmp_path):
    pytest.importorskip("compressed_tensors", reason="NOT TESTED WITH compressed-tensors")
    model = save("Starcoder2ForCausalLM", tmp_path / "model", **DECODER, tie_word_embeddings=True)
    assert quantize(tmp_path / "model", tmp_path / "out") == 0
    assert bits_of_layers(tmp_path / "out")["lm_head"] == 8
    tokens = torch.arange(8)[None]
    expected = model(tokens).logits
    actual = type(model).from_pretrained(tmp_path / "out")(tokens).logits
    assert 0 < (actual - expected).norm() < 0.1 * expected.norm()


@pytest.mark.parametrize("family", ["LlamaForCausalLM", "Starcoder2ForCausalLM"])
def test_a_token_table_that_is_stored_only_as_the_head_is_kept(tmp_path, family):
    model = save(family, tmp_path / "model", **DECODER, tie_word_embeddings=True)
    save_model(model, tmp_path / "model" / "model.safetensors")  # it keeps the first name
    assert "model.embed_tokens.weight" not in qkernels.Checkpoint(tmp_path / "model").tensors
    assert quantize(tmp_path / "model", tmp_path / "out") == 0
    loaded = qkernels.torch.from_pretrained(tmp_path / "out", "cpu")
    assert loaded.model.embed_tokens.weight.equal(model.model.embed_tokens.weight)


def test_a_model_that_transformers_lacks_is_refused(tmp_path, capsys):
    save("Starcoder2ForCausalLM", tmp_path, **DECODER)
    own_code = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(own_code))
    (tmp_path / "mine.py").write_text("raise SystemExit")
    assert quantize(tmp_path, tmp_path / "out") == 1
    assert "only transformers can tell" in capsys.readouterr().err
