#include "lower/output.h"

#include "lower/copy.h"
#include "lower/messages.h"
#include "support/arithmetic.h"

namespace convjit {
namespace {

void exchange_in_warp(Context& context, const Expr& sum, const Expr& lane, int distance) {
  std::vector<Expr> others;
  for (int i = 0; i < sum->type.lanes; i++) {
    others.push_back(variable("other", {sum->type.scalar}));
    context.b.call(instruction::ReadLane{}, {slice(sum, i, 1), lane ^ distance}, others.back());
  }
  context.b.assign(sum, sum + concatenate(std::move(others)));
}

// Every slice but the first leaves its sums in shared memory, where the first adds them in order.
void exchange_in_block(Context& context, std::span<const Expr> sums, const Crew& team) {
  const Slices& slices = context.plan.slices;
  const ValueType type = context.plan.multiply.sum_type;
  const int width =
      static_cast<int>(power_of_two_in(type.lanes, context.plan.target.vector_bytes / bytes(type.scalar)));
  const int per_sum = type.lanes / width;
  const auto address = [&](const Expr& slice, size_t sum, int part) {
    const Expr vector = ((slice - 1) * slices.sums_per_round + static_cast<int>(sum)) * per_sum + part;
    return Address{
        Address::kShared,
        (vector * slices.peers + context(slices.peer)) * (width * bytes(type.scalar)) + slices.offset};
  };
  Builder& b = context.b;
  team.synchronize(context);
  b.when(context(slices.writes & (0 < slices.number)), [&] {
    for (size_t sum = 0; sum < sums.size(); sum++) {
      for (int part = 0; part < per_sum; part++)
        b.store(slice(sums[sum], part * width, width), address(context(slices.number), sum, part));
    }
  });
  team.synchronize(context);
  b.when(context(slices.owns), [&] {
    b.loop("slice", 1, slices.count, [&](const Expr& slice) {
      for (size_t sum = 0; sum < sums.size(); sum++) {
        std::vector<Expr> parts;
        for (int part = 0; part < per_sum; part++)
          parts.push_back(b.load("other", {type.scalar, width}, address(slice, sum, part)));
        b.assign(sums[sum], sums[sum] + concatenate(std::move(parts)));
      }
    });
  });
}

const Buffer* staging_of(const Plan& plan) {
  return plan.output && plan.output->staging ? &*plan.output->staging : nullptr;
}

}  // namespace

void combine_slices(Context& context, std::span<const Expr> sums, const Crew& team) {
  const Slices& slices = context.plan.slices;
  for (const int distance : slices.lane_distances) {
    for (const Expr& sum : sums)
      exchange_in_warp(context, sum, team.thread % context.plan.target.lanes, distance);
  }
  for (size_t first = 0; slices.count > 1 && first < sums.size(); first += slices.sums_per_round) {
    exchange_in_block(
        context, sums.subspan(first, std::min<size_t>(slices.sums_per_round, sums.size() - first)), team);
  }
}

Stores::Stores(Context& context, Crew crew, Expr number)
    : context_(context), crew_(std::move(crew)), number_(std::move(number)) {
  const Buffer* staging = staging_of(context.plan);
  if (staging == nullptr) return;
  // If every tile starts in the same slot, addresses are constants.
  slot_ = context.plan.output->chunks.size() % staging->depth == 0
              ? 0
              : context.b.mutable_variable("staging_slot", 0);
}

void Stores::store(std::span<const Expr> sums) {
  const Plan& plan = context_.plan;
  context_.b.when(context_(plan.slices.owns), [&] {
    context_.b.when(
        context_(plan.schedule.partial), [&] { store(plan.partial_output.value(), sums); },
        [&] { store(plan.output.value(), sums); });
  });
}

void Stores::store(const Output& output, std::span<const Expr> sums) {
  Builder& b = context_.b;
  b.comment(output.staging ? "Finish the sums, and store them a chunk at a time through shared memory"
                           : "Finish the sums and store them");
  std::vector<Reader> inputs;
  for (const Access& input : output.inputs) inputs.emplace_back(context_, input, input.storage.type);
  Expr slot = output.staging ? b.let("staging", slot_) : 0;
  for (const Output::Chunk& chunk : output.chunks) {
    if (output.staging) {
      const Buffer& staging = *output.staging;
      context_.bind(staging.slot, (number_ * staging.depth + slot) * staging.slot_bytes + staging.offset);
      slot = staging.depth - 1 - slot;
    }
    Writer writer(context_, output.write, boolean(true), output.atomic);
    for (size_t g = 0; g < chunk.pieces.size(); g++) {
      const Output::Piece& piece = output.pieces[chunk.pieces[g]];
      ExprMap<Expr> values{{output.epilogue.sum, slice(sums[piece.sum], piece.first, piece.lanes)}};
      for (size_t i = 0; i < inputs.size(); i++)
        values[output.epilogue.inputs[i].variable] = inputs[i].group(chunk.pieces[g]);
      Expr value = substitute(output.epilogue.value, values);
      // An epilogue may be a constant, as x to the power 0 is.
      if (value->type.lanes != piece.lanes) value = broadcast(value, piece.lanes);
      writer.group(static_cast<int>(g), value->op == Op::Shuffle ? value : b.let("result", value));
    }
    if (output.staging) drain(output, chunk);
  }
  if (output.staging && slot_ != 0) b.assign(slot_, slot);
}

// With two slots, one barrier a chunk does: it also says that the other slot has been read.
void Stores::drain(const Output& output, const Output::Chunk& chunk) {
  Builder& b = context_.b;
  const Buffer& staging = output.staging.value();
  for (size_t d = 0; d < chunk.origin.size(); d++) context_.bind(output.origin[d], context_(chunk.origin[d]));
  const auto* tiles = std::get_if<TileCopy>(&staging.copy);
  if (tiles == nullptr) {
    crew_.synchronize(context_);
    copy_by_threads(context_, std::get<ThreadCopy>(staging.copy), crew_);
    return;
  }
  b.call(instruction::ProxyFence{});
  b.when(equal(crew_.thread, 0), [&] { b.call(instruction::TileStoreWait{0}); });
  crew_.synchronize(context_);
  b.when(equal(crew_.thread, 0), [&] {
    copy_tiles(context_, *tiles, context_(staging.slot));
    b.call(instruction::TileStoreCommit{});
  });
}

void Stores::finish() {
  const Buffer* staging = staging_of(context_.plan);
  if (staging == nullptr || !std::holds_alternative<TileCopy>(staging->copy)) return;
  context_.b.when(equal(crew_.thread, 0), [&] { context_.b.call(instruction::TileStoreWait{0}); });
}

}  // namespace convjit
