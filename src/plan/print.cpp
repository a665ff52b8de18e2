// A plan as `explain` shows it.
#include <map>

#include "plan/plan.h"
#include "support/overloaded.h"

namespace convjit {
namespace {

std::string warp_message_text(const Message& message, int element_bytes) {
  if (!message.rectangle)
    return format("block of {} words", message.lanes * element_bytes / message.word_bytes);
  constexpr std::string_view kForms[] = {"", "packed ", "transposed "};
  return format("{}rectangle of {} rows of {} bytes", kForms[static_cast<int>(message.rectangle->form)],
                message.rectangle->rows, message.rectangle->row_bytes());
}

// "4 x 16 bytes, 1 x 8 bytes"
std::string messages_text(const Access& access) {
  std::map<std::string, int> counts;
  for (const Message& message : access.messages) {
    counts[message.rectangle || message.word_bytes != 0
               ? warp_message_text(message, bytes(access.storage.type))
           : message.matrices != 0
               ? format("{} {}matrices", message.matrices, message.transposed ? "transposed " : "")
               : format("{} bytes", message.lanes * bits(access.storage.type) / 8.0)]++;
  }
  return join(counts, ", ", [](const auto& entry) { return format("{} x {}", entry.second, entry.first); });
}

std::string copy_text(const Copy& copy) {
  return std::visit(Overloaded{[](const TileCopy& tiles) {
                                 return format("{} {} tile copies", tiles.boxes.size(),
                                               tiles.map.im2col ? "im2col" : "box");
                               },
                               [](const ThreadCopy& threads) {
                                 return format("threads{}, {} to {}",
                                               threads.asynchronous ? " asynchronously" : "",
                                               messages_text(threads.from), messages_text(threads.to));
                               }},
                    copy);
}

std::string buffer_text(const Buffer& buffer) {
  return format("{} x {} bytes, {}; copied by {}", buffer.depth, buffer.slot_bytes, buffer.shape,
                copy_text(buffer.copy));
}

std::string output_text(const Output& output) {
  std::string text = format("  store {}: {}{}\n", output.write.storage.name, messages_text(output.write),
                            output.atomic ? ", atomically" : "");
  if (output.staging)
    text += format("    in {} chunks through {}\n", output.chunks.size(), buffer_text(*output.staging));
  return text;
}

}  // namespace

std::string to_string(const Plan& plan) {
  const Multiply& multiply = plan.multiply;
  std::string text = to_string(plan.gemm) + format("  tiling: {}\n", to_string(plan.tiling));
  for (const Buffer& buffer : plan.buffers)
    text += format("  buffer of {}: {}\n", buffer.name, buffer_text(buffer));
  text += format("  multiply: {} x {} into {} x {}\n", multiply.products.size() + multiply.parts.size(),
                 multiply.instruction ? record(*multiply.instruction).name
                 : multiply.dot       ? "dot product"
                                      : "vector operation",
                 multiply.sums.size(), to_string(multiply.sum_type));
  if (plan.totals)
    text += format("  long sums are added up in blocks, inside the first {} loops\n", plan.totals->level);
  for (const Access& read : multiply.reads) {
    if (!multiply.asynchronous) text += format("  read {}: {}\n", read.storage.name, messages_text(read));
  }
  for (const Access& ahead : multiply.prefetches)
    text += format("  prefetch {}: {}\n", ahead.storage.name, messages_text(ahead));
  if (plan.carry)
    text += format("  sums wait in {} bytes between the turns of the outer k loops\n", plan.carry->bytes);
  if (plan.output) text += output_text(*plan.output);
  if (plan.partial_output) text += output_text(*plan.partial_output);
  if (plan.rider) {
    const Plan& map = *plan.rider->plan;
    text += format("  {} in the first tiles along m, {} the k loops: {}; read {}\n", map.gemm.name,
                   plan.rider->follows ? "after" : "inside", to_string(map.tiling),
                   messages_text(map.multiply.reads[0]));
  }
  text += format(
      "  {} blocks of {} + {} producer threads, about {} registers, {} bytes of shared memory, {}-bit "
      "offsets\n",
      evaluate(plan.schedule.fixed * plan.schedule.walkers), plan.threads.consumers(), plan.threads.producers,
      plan.registers, plan.shared_bytes, plan.index_bits);
  if (plan.output && plan.output->repair)
    text += "  a sum that is NaN is computed again, without structural zeros\n";
  return text;
}

}  // namespace convjit
