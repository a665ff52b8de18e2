// A plan as `explain` shows it.
#include <map>

#include "plan/plan.h"
#include "support/overloaded.h"

namespace convjit {
namespace {

std::string transfer_text(const Transfer& transfer, Scalar type) {
  const double size = transfer.lanes * bits(type) / 8.0;
  return std::visit(
      Overloaded{
          [](const MatrixTransfer& kind) {
            return format("{} {}matrices", kind.count, kind.transposed ? "transposed " : "");
          },
          [&](const BlockTransfer& kind) { return format("block of {} words", size / kind.word_bytes); },
          [](const RectangleTransfer& kind) {
            constexpr std::string_view kForms[] = {"", "packed ", "transposed "};
            return format("{}rectangle of {} rows of {} bytes", kForms[static_cast<int>(kind.shape.form)],
                          kind.shape.rows, kind.shape.row_bytes());
          },
          [&](const auto&) { return format("{} bytes", size); }},
      transfer.kind);
}

// "4 x 16 bytes, 1 x 8 bytes"
std::string transfers_text(const Access& access) {
  std::map<std::string, int> counts;
  for (const Transfer& transfer : access.transfers) counts[transfer_text(transfer, access.storage.type)]++;
  return join(counts, ", ", [](const auto& entry) { return format("{} x {}", entry.second, entry.first); });
}

std::string copy_text(const Copy& copy) {
  return std::visit(
      Overloaded{[](const TmaCopy& tiles) {
                   return format("TMA, {} x {}{}", tiles.boxes.size(), tiles.map.im2col ? "im2col" : "box",
                                 tiles.later_segments.empty() ? "" : " of one segment");
                 },
                 [](const ThreadCopy& threads) {
                   return format("threads{}, {} to {}", threads.asynchronous ? " with cp.async" : "",
                                 transfers_text(threads.from), transfers_text(threads.to));
                 }},
      copy);
}

std::string buffer_text(const Buffer& buffer, int depth) {
  return format(
      "{} x {} bytes, {}; copied by {}{}{}", depth, buffer.slot_bytes, buffer.shape, copy_text(buffer.copy),
      buffer.multicast ? ", to all blocks of a cluster" : "",
      buffer.transform ? ", and transformed in place, " + transfers_text(buffer.transform->from) : "");
}

std::string output_text(const Output& output) {
  std::string text;
  for (const Output::Store& store : output.stores) {
    text += format("  store {}: {}{}\n", store.write.storage.name, transfers_text(store.write),
                   output.atomic ? ", atomically" : "");
    if (store.staging)
      text += format("    in {} chunks through {}\n", output.chunks.size(),
                     buffer_text(*store.staging, store.staging->asked_depth));
  }
  if (const std::optional<PartialSums>& sums = output.partial_sums)
    text += format("  store partial sums {}, after {} exchanges in a warp: {}\n",
                   sums->team.defined() ? "once" : "for each tile", sums->lane_distances.size(),
                   transfers_text(sums->write));
  return text;
}

std::string multiply_text(const Plan& plan) {
  const Multiply& multiply = plan.multiply;
  const auto* transform = std::get_if<TransformMultiply>(&multiply.kind);
  const std::string_view kind = plan.matrix()                                        ? plan.matrix()->name
                                : std::holds_alternative<DotMultiply>(multiply.kind) ? "dot product"
                                                                                     : "vector operation";
  std::string text = format("  multiply: {} x {} into {} x {}\n",
                            transform ? transform->parts.size() : multiply.products.size(), kind,
                            multiply.sums.size(), to_string(plan.multiplier().sum_type));
  for (int side = 0; side < std::ssize(multiply.reads); side++) {
    const Multiply::Read& read = multiply.reads[side];
    if (!plan.multiplier().reads_shared(plan.multiplier().operand(side)))
      text += format("  read {}: {}\n", read.access.storage.name, transfers_text(read.access));
  }
  for (const Prefetch& ahead : multiply.prefetches.later)
    text +=
        format("  prefetch {}: {}\n", ahead.storage.name, transfers_text({ahead.storage, ahead.transfers}));
  return text;
}

}  // namespace

std::string to_string(const Plan& plan) {
  const Resources& resources = plan.resources;
  std::string text = to_string(plan.gemm) + format("  tiling: {}\n", to_string(plan.tiling));
  for (size_t i = 0; i < plan.buffers.size(); i++)
    text += format("  buffer of {}: {}\n", plan.buffers[i].name,
                   buffer_text(plan.buffers[i], resources.buffers[i].depth));
  text += multiply_text(plan);
  if (plan.totals)
    text += format("  long sums are added up in blocks, inside the first {} loops\n", plan.totals->level);
  if (plan.scratch_sums)
    text += format("  sums wait in {} bytes between the turns of the outer k loops\n",
                   plan.outline.demand.sums.waiting);
  if (plan.output) text += output_text(*plan.output);
  if (plan.partial_output) text += output_text(*plan.partial_output);
  if (plan.bias_sum) {
    const Plan& map = *plan.bias_sum->plan;
    text += format("  {} in the first tiles along m, {} the k loops: {}; read {}\n", map.gemm.name,
                   plan.bias_sum->follows ? "after" : "inside", to_string(map.tiling),
                   transfers_text(map.multiply.reads[0].access));
  }
  text += format(
      "  {} blocks of {} + {} producer threads, about {} registers, {} bytes of shared memory, {}-bit "
      "offsets\n",
      evaluate(plan.schedule.fixed * plan.schedule.walkers), resources.threads.consumers(),
      resources.threads.producers, resources.registers.needed, resources.shared_bytes, plan.index_bits);
  if (plan.output && plan.output->repair)
    text += "  a sum that is NaN is computed again, without structural zeros\n";
  return text;
}

}  // namespace convjit
