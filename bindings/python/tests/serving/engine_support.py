"""Tiny engines, and what they should generate."""

import torch

from qkernels.torch import from_pretrained

PROMPTS = [[5, 17, 200, 3, 99, 42], [7, 8, 9]]
COUNT = 6
SIZES = {"width": 128, "inner": 160}  # two ranks cut a group in half
LINEAR = "QkernelsLinearMethod"
USUAL = {
    "quantization": "qkernels",
    "dtype": "float32",
    "skip_tokenizer_init": True,
    "max_model_len": 64,
    "max_num_seqs": 2,
    "kv_cache_memory_bytes": 1 << 22,
    "enable_prefix_caching": False,
    "enforce_eager": True,
    "compilation_config": {"custom_ops": ["none"]},
    "worker_extension_cls": "stand_ins.Inspection",
}


def generated(llm):
    from vllm import SamplingParams

    sampling = SamplingParams(temperature=0, max_tokens=COUNT, ignore_eos=True, detokenize=False)
    results = llm.generate([{"prompt_token_ids": one} for one in PROMPTS], sampling, use_tqdm=False)
    return [list(result.outputs[0].token_ids) for result in results]


def expected(path):
    model = from_pretrained(path, "cpu", torch.float32)
    options = {"max_new_tokens": COUNT, "eos_token_id": -1, "pad_token_id": 0}
    return [model.generate(torch.tensor([one]), **options)[0, -COUNT:].tolist() for one in PROMPTS]


def count_ours(methods, kind=LINEAR):
    """On each rank."""
    return [list(rank.values()).count(kind) for rank in methods]
