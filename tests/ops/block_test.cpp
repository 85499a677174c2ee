// Weights in the caller's memory: placing, moving, attaching and replacing them.
#include <algorithm>
#include <cmath>

#include "lib/core/build_id.h"
#include "tests/support/backends.h"
#include "tests/support/product.h"
#include "tests/support/quantize_call.h"
#include "tests/support/refusal.h"

namespace qk::test {
namespace {

Bytes bytes_of(qk_context *context, const qk_weights *weights) {
  const Block block = block_of(weights);
  Bytes bytes(block.size);
  copy(context, bytes.data(), block.data, block.size);
  return bytes;
}

Bytes packed_bytes(qk_context *context, const PlainWeights &plain) {
  return bytes_of(context, pack(context, plain).get());
}

OwnedWeights attach(qk_context *context, const DeviceBuffer &block, uint64_t flags = 0) {
  qk_weights *weights = nullptr;
  ok(qk_attach_weights(context, block.data(), block.size(), flags, nullptr, &weights));
  return OwnedWeights(weights);
}

qk_status try_to_attach(qk_context *context, const Bytes &bytes, int64_t shift = 0,
                        uint64_t flags = 0) {
  const DeviceBuffer block(context, bytes, shift);
  qk_weights *weights = nullptr;
  const qk_status status =
      qk_attach_weights(context, block.data(), block.size(), flags, nullptr, &weights);
  qk_destroy_weights(weights);
  return status;
}

BACKEND_TEST("weights pack into the caller's block, and leave it to the caller", "[block]") {
  for (const WeightsSpec &spec : varied_weights()) {
    INFO(spec);
    const PlainWeights plain = random_weights(spec);
    const DeviceBuffer block(context, block_of(pack(context, plain).get()).size);
    OwnedWeights weights =
        pack_into(context, plain, block, spec.bits == 4 ? QK_BLOCK_EARLY_READS : 0);
    const Bytes packed = block.download();
    CHECK(block_of(weights.get()).data == block.data());
    check_weights(context, weights.get(), plain);
    weights.reset();
    CHECK(block.download() == packed);
  }
}

BACKEND_TEST("a block moves to the host and on to another context", "[block]") {
  for (const WeightsSpec &spec : varied_weights()) {
    INFO(spec);
    const PlainWeights plain = random_weights(spec);
    OwnedContext first = create_context(info_of(context).device_type);
    OwnedWeights original = pack(first.get(), plain);
    const PlainWeights unpacked = unpack(original.get());
    const DeviceBuffer block(context, bytes_of(first.get(), original.get()));
    original.reset();
    first.reset();

    const OwnedWeights moved = attach(context, block, spec.bits == 4 ? QK_BLOCK_EARLY_READS : 0);
    CHECK(unpack(moved.get()) == unpacked);
    check_weights(context, moved.get(), plain);
  }
}

BACKEND_TEST("packing into a block in use gives its handles the new values", "[block]") {
  for (WeightsSpec spec : varied_weights()) {
    INFO(spec);
    const DeviceBuffer block(context, packed_bytes(context, random_weights(spec)));
    const OwnedWeights old_handle = attach(context, block);
    ++spec.seed;
    const PlainWeights newer = random_weights(spec);
    pack_into(context, newer, block);
    check_weights(context, old_handle.get(), newer);
  }
}

BACKEND_TEST("a block may be replaced in the order of a stream", "[block]") {
  const PlainWeights plain[] = {random_weights({.seed = 1}), random_weights({.seed = 2})};
  const OwnedWeights sources[] = {pack(context, plain[0]), pack(context, plain[1])};
  const DeviceBuffer block(context, bytes_of(context, sources[1].get()));
  const OwnedWeights weights = attach(context, block);
  const Product products[] = {{context, weights.get(), {}}, {context, weights.get(), {}}};
  const OwnedStream stream = create_stream(context);
  for (int i = 0; i < 2; ++i) {
    ok(qk_copy(context, block.data(), block_of(sources[i].get()).data, block.size(), stream.get()));
    products[i].enqueue(stream.get());
  }
  ok(qk_synchronize(context, stream.get()));
  CHECK(products[0].fault(plain[0]) == "");
  CHECK(products[1].fault(plain[1]) == "");
}

BACKEND_TEST("floats quantize into the caller's block", "[block]") {
  HostMatrix floats = random_matrix(QK_FLOAT16, 20, 300, 1);
  QuantizeCall call(floats.tensor());
  const OwnedWeights expected = call.run(context);
  const DeviceBuffer block(context, block_of(expected.get()).size);
  call.args.block = block.data();
  call.args.block_size = block.size();
  const OwnedWeights weights = call.run(context);
  CHECK(block_of(weights.get()).data == block.data());

  floats.set(19, 299, HUGE_VAL);
  CHECK_THROWS(call.run(context));
  CHECK(unpack(weights.get()) == unpack(expected.get()));
  block.check_guards();
}

BACKEND_TEST("a refused packing leaves the caller's block unchanged", "[block][refusal]") {
  const Bytes before = packed_bytes(context, random_weights({}));
  const DeviceBuffer block(context, before);
  PlainWeights plain = random_weights({.seed = 2});
  const auto pack_at = [&](uint8_t *address, int64_t size, uint64_t flags = 0) {
    PackCall call(plain);
    call.args.block = address;
    call.args.block_size = size;
    call.args.block_flags = flags;
    qk_weights *weights = nullptr;
    return qk_pack_weights(context, &call.args, nullptr, &weights);
  };
  CHECK_THAT(pack_at(block.data(), block.size() - 1), Refused({"block_size", "qk_query_sizes"}));
  CHECK_THAT(pack_at(block.data(), 0), Refused({"block_size"}));
  CHECK_THAT(pack_at(block.data() + 1, block.size()), Refused({"block", "aligned"}));
  CHECK_THAT(pack_at(nullptr, block.size()), Refused({"block", "NULL"}));
  CHECK_THAT(pack_at(block.data(), block.size(), 2), Refused({"block_flags", "2"}));
  plain.codes.set(47, 255, 16);  // the last thing that packing reads
  CHECK_THAT(pack_at(block.data(), block.size()), Refused({"codes[47, 255]"}));
  CHECK(block.download() == before);
}

BACKEND_TEST("attaching refuses what is not a whole block of this build", "[block][refusal]") {
  const Bytes good = packed_bytes(context, random_weights({}));
  REQUIRE(try_to_attach(context, good) == QK_OK);
  CHECK_THAT(try_to_attach(context, Bytes(good.size(), 0)), Refused({"block", "header"}));
  CHECK_THAT(try_to_attach(context, {good.begin(), good.end() - 1}), Refused({"block_size"}));
  CHECK_THAT(try_to_attach(context, {good.begin(), good.begin() + 8}), Refused({"block_size"}));
  CHECK_THAT(try_to_attach(context, good, 1), Refused({"block", "aligned"}));
  CHECK_THAT(try_to_attach(context, good, 0, 4), Refused({"block_flags", "4"}));
  qk_weights *weights = nullptr;
  CHECK_THAT(qk_attach_weights(context, nullptr, 0, 0, nullptr, &weights),
             Refused({"block", "NULL"}));

  Bytes changed = good;
  const auto id = std::search(changed.begin(), changed.end(), build_id().begin(), build_id().end());
  REQUIRE(id != changed.end());
  id[0] ^= 1;
  CHECK_THAT(try_to_attach(context, changed), Refused({"another build"}));
  id[0] ^= 1;
  id[std::ssize(build_id()) + 4] ^= 1;
  CHECK_THAT(try_to_attach(context, changed), Refused({"damaged"}));
}

CUDA_TEST("a block for another type of device is refused", "[block][refusal]") {
  const OwnedContext cpu = create_context(QK_DEVICE_CPU);
  const PlainWeights plain = random_weights({});
  CHECK_THAT(try_to_attach(context, packed_bytes(cpu.get(), plain)), Refused({"CPU", "CUDA"}));
  CHECK_THAT(try_to_attach(cpu.get(), packed_bytes(context, plain)), Refused({"CPU", "CUDA"}));
}

BACKEND_TEST("either result of qk_get_block may be left out", "[block]") {
  const OwnedWeights weights = pack(context, random_weights({}));
  Block block;
  ok(qk_get_block(weights.get(), &block.data, nullptr));
  ok(qk_get_block(weights.get(), nullptr, &block.size));
  CHECK(block.data == block_of(weights.get()).data);
  CHECK(block.size == block_of(weights.get()).size);
  CHECK_THAT(qk_get_block(nullptr, &block.data, &block.size), Refused({"weights", "NULL"}));
}

}  // namespace
}  // namespace qk::test
