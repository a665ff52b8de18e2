#include "lower/output.h"

#include "lower/copy.h"
#include "lower/repair.h"
#include "lower/transfers.h"
#include "outline/copies.h"

namespace convjit {
namespace {

const Buffer* staging_of(const Plan& plan) {
  return plan.output && plan.output->staging ? &*plan.output->staging : nullptr;
}

}  // namespace

Stores::Stores(Context& context, Crew crew, Expr number)
    : context_(context), crew_(std::move(crew)), number_(std::move(number)) {
  if (staging_of(context.plan) == nullptr) return;
  // If every tile starts in the same slot, addresses are constants.
  slot_ = context.plan.output->chunks.size() % kStagingSlots == 0
              ? 0
              : context.b.mutable_variable("staging_slot", 0);
}

void Stores::store(const FinishedSums& sums) {
  const Plan& plan = context_.plan;
  context_.b.when(context_(plan.reduction.owns), [&] {
    context_.b.when(
        context_(plan.schedule.partial), [&] { store(plan.partial_output.value(), sums); },
        [&] { store(plan.output.value(), sums); });
  });
}

void Stores::store(const Output& output, const FinishedSums& sums) {
  Builder& b = context_.b;
  std::vector<Expr> pieces;
  for (const Output::Piece& piece : output.pieces)
    pieces.push_back(slice(sums.values[piece.sum], piece.first, piece.lanes));
  if (output.repair) repair_sums(context_, *output.repair, pieces);
  b.comment(output.staging ? "Finish the sums, and store them a chunk at a time through shared memory"
                           : "Finish the sums and store them");
  std::vector<Reader> inputs;
  for (const Access& input : output.inputs) inputs.emplace_back(context_, input, input.storage.type);
  Expr slot = output.staging ? b.let("staging", slot_) : 0;
  for (const Output::Chunk& chunk : output.chunks) {
    if (output.staging) {
      const Buffer& staging = *output.staging;
      context_.bind(staging.slot, (number_ * kStagingSlots + slot) * staging.slot_bytes +
                                      context_.plan.resources.staging_offset);
      slot = kStagingSlots - 1 - slot;
    }
    Writer writer(context_, output.write, boolean(true), output.atomic);
    for (size_t g = 0; g < chunk.pieces.size(); g++) {
      const Output::Piece& piece = output.pieces[chunk.pieces[g]];
      ExprMap<Expr> values{{output.epilogue.sum, pieces[chunk.pieces[g]]}};
      if (output.epilogue.upper.defined())
        values[output.epilogue.upper] = slice(sums.uppers[piece.sum], piece.first, piece.lanes);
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

static_assert(kStagingSlots == 2);

// With two slots, one barrier a chunk does: it also says that the other slot has been read.
void Stores::drain(const Output& output, const Output::Chunk& chunk) {
  Builder& b = context_.b;
  const Buffer& staging = output.staging.value();
  for (size_t d = 0; d < chunk.origin.size(); d++) context_.bind(output.origin[d], context_(chunk.origin[d]));
  const auto* tiles = std::get_if<TmaCopy>(&staging.copy);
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
  if (staging == nullptr || !std::holds_alternative<TmaCopy>(staging->copy)) return;
  context_.b.when(equal(crew_.thread, 0), [&] { context_.b.call(instruction::TileStoreWait{0}); });
}

}  // namespace convjit
