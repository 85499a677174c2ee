"""Blocks in numpy arrays. test_frameworks.py has those in device memory."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support import (
    aligned_bytes,
    assert_product,
    decode,
    load_torch,
    normal,
    open_context,
    plain_tensors,
    random_weights,
    refused,
)


@pytest.mark.parametrize("misalignment", [0, 16])
def test_a_block_on_the_host_is_copied_whatever_its_address(ctx, rng, misalignment):
    original, matrix = random_weights(ctx, rng)
    block = aligned_bytes(original.nbytes, misalignment)
    assert original.copy_block(block) is block
    weights = ctx.attach(block)
    block[:] = 0xFF
    del original, block
    gc.collect()
    x = normal(rng, 3, 96)
    assert_product(weights.matmul(x), x, matrix)


def test_a_block_is_used_in_place_or_refused(rng):
    ctx = open_context("cpu")
    weights, _ = random_weights(ctx, rng)
    for block, message in [
        (weights.copy_block(aligned_bytes(weights.nbytes, 16)), "in_place=False"),
        (weights.copy_block().repeat(2)[::2], "contiguous"),
    ]:
        with refused(message):
            ctx.attach(block, in_place=True)


def test_weights_follow_a_block_whose_storage_moves(rng):
    torch, ctx = load_torch("cpu"), open_context("cpu")
    block = torch.from_numpy(aligned_bytes(ctx.query_sizes((8, 128)).block_size))
    weights = ctx.quantize(normal(rng, 8, 128), block=block)
    block.share_memory_()
    replacement = ctx.quantize(normal(rng, 8, 128), block=block)
    assert_array_equal(weights.dequantize(), replacement.dequantize())
    assert_array_equal(weights.copy_block(), replacement.copy_block())


def test_a_moved_block_of_another_format_is_refused(rng):
    torch, ctx = load_torch("cpu"), open_context("cpu")
    block = torch.from_numpy(aligned_bytes(ctx.query_sizes((8, 256)).block_size))
    weights = ctx.quantize(normal(rng, 8, 128), block=block)
    ctx.quantize(normal(rng, 8, 256), block=block.share_memory_())
    with refused("another format"):
        weights.matmul(normal(rng, 1, 128))


def test_a_plan_tells_the_format_and_the_size(ctx, rng):
    tensors, params = plain_tensors(rng, 24, 96), {"bits": 4, "group_size": 32}
    plan = ctx.plan_pack("plain", tensors, **params)
    weights = ctx.pack_weights("plain", tensors, **params)
    assert (plan.format, plan.block_size) == (weights.format, weights.nbytes)
    attached = ctx.attach(weights.copy_block(), format=plan.format)
    assert_array_equal(attached.dequantize(), decode(tensors))


def test_a_given_format_is_kept_or_the_tensors_are_refused(ctx, rng):
    tensors, params = plain_tensors(rng, 24, 96), {"bits": 4, "group_size": 32}
    symmetric = tensors | {"zeros": None}
    wide, narrow = (ctx.plan_pack("plain", each, **params).format for each in (tensors, symmetric))
    assert ctx.pack_weights("plain", symmetric, format=wide, **params).format == wide != narrow
    for unfit in (narrow, "int4"):
        with refused("format"):
            ctx.pack_weights("plain", tensors, format=unfit, **params)


@pytest.mark.parametrize(
    "damage", [np.zeros_like, lambda block: block[:-1], lambda block: block[:0]]
)
def test_a_damaged_block_is_refused(ctx, rng, damage):
    with refused("block"):
        ctx.attach(damage(random_weights(ctx, rng)[0].copy_block()))


def test_a_block_is_not_copied_past_the_end_of_out(ctx, rng):
    weights, _ = random_weights(ctx, rng)
    with refused(f"at least {weights.nbytes} bytes"):
        weights.copy_block(np.empty(weights.nbytes - 1, np.uint8))


def test_packing_again_changes_every_handle_on_the_block(rng):
    ctx = open_context("cpu")
    block = aligned_bytes(ctx.query_sizes((8, 128)).block_size)
    first = ctx.quantize(normal(rng, 8, 128), block=block)
    attached = ctx.attach(block, in_place=True)
    floats = normal(rng, 8, 128)
    ctx.quantize(floats, block=block, early_reads=True)
    for weights in (first, attached):
        assert_array_equal(weights.dequantize(), ctx.quantize(floats).dequantize())


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (aligned_bytes(0), "block is empty"),
        (aligned_bytes(256), "block_size is 256"),
        (aligned_bytes(8192, misalignment=16), "aligned"),
        (aligned_bytes(16384)[::2], "contiguous"),
        (np.frombuffer(bytes(8192), np.uint8), "read-only"),
    ],
)
def test_an_unusable_block_is_refused(rng, block, message):
    with refused(message):
        open_context("cpu").quantize(normal(rng, 8, 128), block=block)


def test_a_gpu_does_not_pack_into_host_memory(rng):
    with refused("block is on cpu, but the context is on cuda:0"):
        open_context("cuda:0").quantize(normal(rng, 8, 128), block=aligned_bytes(65536))
