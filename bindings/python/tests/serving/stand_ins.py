"""A plugin with which vLLM's wheel runs on a CPU, for which it has no kernels.

These are attention, the bookkeeping of a batch and greedy sampling, in plain PyTorch.
"""

from itertools import pairwise

import torch


def requests(idx_mapping, query_start_loc):
    """Each one's place in the batch, its place in the engine's tables, and its tokens."""
    spans = (slice(*ends) for ends in pairwise(query_start_loc.tolist()))
    for place, (request, span) in enumerate(zip(idx_mapping.tolist(), spans, strict=False)):
        yield place, request, span


def gather_block_table_cpu(table, output, idx_mapping, *_):
    output[: len(idx_mapping)] = table[idx_mapping]


def compute_slot_mapping_cpu(table, slots, idx_mapping, starts, positions, size, _enabled, padding):
    slots.fill_(padding)
    for _, request, span in requests(idx_mapping, starts):
        slots[span] = table[request, positions[span] // size] * size + positions[span] % size


def prepare_prefill_inputs_cpu(ids, _next, idx_mapping, starts, tokens, prompt_lengths, computed):
    for _, request, span in requests(idx_mapping, starts):
        if computed[request] < prompt_lengths[request]:
            ids[span] = tokens[request, computed[request] :][: span.stop - span.start]


def prepare_pos_seq_lens_cpu(idx_mapping, starts, computed, positions, lengths):
    lengths.zero_()
    for place, request, span in requests(idx_mapping, starts):
        lengths[place] = computed[request] + span.stop - span.start
        positions[span] = torch.arange(computed[request], lengths[place])


def combine_sampled_and_draft_tokens_cpu(ids, idx_mapping, last, starts, lengths, prompts, *_):
    for place, request, span in requests(idx_mapping, starts):
        if lengths[place] > prompts[request]:
            ids[span.stop - 1] = last[request]
    return starts[1 : len(idx_mapping) + 1].long() - 1


def post_update_cpu(idx_mapping, computed, last, _, sampled, counts, _no, starts, tokens, totals):
    for place, request, span in requests(idx_mapping, starts):
        computed[request] += span.stop - span.start
        if counts[place]:
            last[request] = tokens[request, totals[request]] = sampled[place, 0]
            totals[request] += 1


def gumbel_sample_cpu(logits, *_):
    return logits.argmax(-1)


def cpu_attn_get_scheduler_metadata(*_, **__):
    return torch.empty(0)


def cpu_attn_reshape_and_cache(key, value, key_cache, value_cache, slots, *_, **__):
    (rows,), size = (slots >= 0).nonzero(as_tuple=True), key_cache.shape[2]
    key_cache[slots[rows] // size, :, slots[rows] % size] = key[rows]
    value_cache[slots[rows] // size, :, slots[rows] % size] = value[rows]


def cpu_attention_with_kv_cache(
    query, output, query_start_loc, seq_lens, block_table, scale, **rest
):
    for place, _, span in requests(seq_lens, query_start_loc):
        q, length = query[span].transpose(0, 1), int(seq_lens[place])
        k, v = (
            rest[cache][block_table[place]].transpose(0, 1).flatten(1, 2)[:, :length]
            for cache in ("key_cache", "value_cache")
        )
        mask = torch.ones(q.shape[1], length, dtype=torch.bool).tril(length - q.shape[1])
        attend = torch.nn.functional.scaled_dot_product_attention
        output[span] = attend(q, k, v, mask, scale=scale, enable_gqa=True).transpose(0, 1)


def register():
    from vllm import _cpu_ops
    from vllm.model_executor.determinism import batch_invariant
    from vllm.platforms.interface import CpuArchEnum, Platform
    from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend
    from vllm.v1.worker.cpu import warmup

    batch_invariant.enable_batch_invariant_mode = lambda: None  # its kernels are Triton's
    CPUAttentionBackend.supports_batch_invariance = classmethod(lambda _: True)
    warmup.warmup_kernels = lambda *_, **__: None  # it tries every way to sample
    Platform.get_cpu_architecture = classmethod(lambda _: CpuArchEnum.OTHER)
    torch.ops._C.init_cpu_memory_env = lambda _: None
    vars(_cpu_ops).update(
        {name: one for name, one in globals().items() if "cpu" in name.split("_")}
    )


class Inspection:
    """Methods for vLLM's workers."""

    def quant_methods(self):
        modules = self.get_model().named_modules()
        return {
            name: type(module.quant_method).__name__
            for name, module in modules
            if getattr(module, "quant_method", None)
        }
