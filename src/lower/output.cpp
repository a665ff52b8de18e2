#include "lower/output.h"

#include <algorithm>

#include "lower/copy.h"
#include "lower/repair.h"
#include "outline/copies.h"

namespace convjit {

Stores::Stores(Context& context, Crew crew, Expr number, Expr lane)
    : context_(context), crew_(std::move(crew)), number_(std::move(number)) {
  const std::optional<Output>& output = context.plan.output;
  if (output && output->partial_sums)
    totals_.emplace(context, output->epilogue.sums.value(), *output->partial_sums, std::move(lane));
  if (!output || output->staging_bytes() == 0) return;
  uses_tma_ = std::ranges::any_of(output->stores,
                                  [](const Output::Store& store) { return store.staging.value().by_tma; });
  // If every tile starts in the same slot, addresses are constants.
  slot_ = output->chunks.size() * output->stores.size() % kStagingSlots == 0
              ? 0
              : context.b.mutable_variable("staging_slot", 0);
}

void Stores::start() {
  const std::optional<Output>& output = context_.plan.output;
  if (!output) return;
  inputs_.clear();
  for (size_t i = 0; i < output->inputs.size(); i++)
    inputs_.emplace_back(context_, output->inputs[i], output->epilogue.inputs[i].variable->type.scalar);
  for (const size_t i : output->early_inputs) inputs_[i].load_all();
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
  const int64_t staging_bytes = output.staging_bytes();
  b.comment(staging_bytes > 0 ? "Finish the sums, and store them a chunk at a time through shared memory"
                              : "Finish the sums and store them");
  const auto value_at = [&](const Expr& formula, int number) {
    const Output::Piece& piece = output.pieces[number];
    ExprMap<Expr> values{{output.epilogue.sum, pieces[number]}};
    if (output.epilogue.upper.defined())
      values[output.epilogue.upper] = slice(sums.uppers[piece.sum], piece.first, piece.lanes);
    for (size_t i = 0; i < output.inputs.size(); i++)
      values[output.epilogue.inputs[i].variable] = inputs_[i].group(number);
    const Expr value = evaluate_lanes(formula, values, piece.lanes);
    return value->op == Op::Shuffle ? value : b.let("result", value);
  };
  const auto add_up = [&](int piece) {
    for (size_t i = 0; totals_ && i < output.epilogue.sums->entries.size(); i++)
      totals_->add(i, piece, value_at(output.epilogue.sums->entries[i].value, piece));
  };
  Expr slot = staging_bytes > 0 ? b.let("staging", slot_) : 0;
  for (const Output::Chunk& chunk : output.chunks) {
    if (output.stores.empty()) std::ranges::for_each(chunk.pieces, add_up);
    for (const Output::Store& store : output.stores) {
      if (store.staging) {
        context_.bind(store.staging->slot, (number_ * kStagingSlots + slot) * staging_bytes +
                                               context_.plan.resources.staging_offset);
        slot = kStagingSlots - 1 - slot;
      }
      Writer writer(context_, store.write, boolean(true), output.atomic);
      for (size_t g = 0; g < chunk.pieces.size(); g++) {
        writer.group(static_cast<int>(g), value_at(store.value, chunk.pieces[g]));
        if (&store == output.stores.data()) add_up(chunk.pieces[g]);
      }
      if (store.staging) drain(output, *store.staging, chunk);
    }
  }
  if (staging_bytes > 0 && slot_ != 0) b.assign(slot_, slot);
  if (totals_) totals_->end_tile();
}

static_assert(kStagingSlots == 2);

// With two slots, one barrier a chunk does: it also says that the other slot has been read.
void Stores::drain(const Output& output, const Buffer& staging, const Output::Chunk& chunk) {
  Builder& b = context_.b;
  for (size_t d = 0; d < chunk.origin.size(); d++) context_.bind(output.origin[d], context_(chunk.origin[d]));
  if (uses_tma_) b.call(instruction::ProxyFence{});
  wait_for_tma();
  crew_.synchronize(context_);
  const auto* tiles = std::get_if<TmaCopy>(&staging.copy);
  if (tiles == nullptr) return copy_by_threads(context_, std::get<ThreadCopy>(staging.copy), crew_);
  b.when(equal(crew_.thread, 0), [&] {
    copy_tiles(context_, *tiles, context_(staging.slot));
    b.call(instruction::TileStoreCommit{});
  });
}

void Stores::finish(const Expr& team) {
  if (totals_) context_.b.when(context_(context_.plan.reduction.owns), [&] { totals_->end_walk(team); });
  wait_for_tma();
}

void Stores::wait_for_tma() {
  if (!uses_tma_) return;
  context_.b.when(equal(crew_.thread, 0), [&] { context_.b.call(instruction::TileStoreWait{0}); });
}

}  // namespace convjit
