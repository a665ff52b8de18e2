#include "lower/transfers.h"

#include <numeric>
#include <utility>

#include "expr/functions.h"
#include "lower/nibbles.h"
#include "support/overloaded.h"

namespace convjit {
namespace {

constexpr int kMostLanes = 1 << 16;  // more than any transfer has

Mask mask_of(const Context& context, const Transfer& transfer, const Expr& active,
             const VectorTransfer& lanes = {}) {
  return {context(transfer.predicate) & active, context(lanes.first), context(lanes.end)};
}

template <class Kind>
void call_rectangle(Context& context, const RectangleTransfer& rectangle, const Address& address,
                    const Expr& stored, const Expr& result) {
  Kind kind{rectangle.shape};
  kind.pointer = address.pointer;
  std::vector<Expr> arguments{address.offset};
  for (const Expr& field : rectangle.surface) arguments.push_back(context(field));
  if (stored.defined()) arguments.push_back(stored);
  context.b.call(kind, std::move(arguments), result);
}

Expr load(Context& context, const Storage& storage, const Transfer& transfer, const Expr& active) {
  Builder& b = context.b;
  const ValueType type{storage.type, transfer.lanes};
  const Address address = context.address(storage, transfer.offset, Way::Load);
  if (const auto* lanes = std::get_if<VectorTransfer>(&transfer.kind))
    return b.load(storage.name, type, address, mask_of(context, transfer, active, *lanes));
  if (const auto* nibbles = std::get_if<NibbleTransfer>(&transfer.kind))
    return load_fp4(b, storage.name, transfer.lanes, address, mask_of(context, transfer, active),
                    context(nibbles->half));
  Expr value = variable(storage.name, type);
  if (const auto* matrices = std::get_if<MatrixTransfer>(&transfer.kind)) {
    b.call(instruction::LoadMatrices{matrices->count, matrices->transposed}, {address.offset}, value);
  } else if (const auto* block = std::get_if<BlockTransfer>(&transfer.kind)) {
    b.call(instruction::BlockLoad{address.pointer, block->word_bytes},
           {address.offset, context(transfer.predicate)}, value);
  } else {
    call_rectangle<instruction::RectangleLoad>(context, std::get<RectangleTransfer>(transfer.kind), address,
                                               {}, value);
  }
  return value;
}

}  // namespace

void prefetch(Context& context, const Prefetch& ahead) {
  context.b.when(context(ahead.due), [&] {
    for (const Transfer& transfer : ahead.transfers) {
      const Address address = context.address(ahead.storage, transfer.offset, Way::Load);
      if (const auto* rectangle = std::get_if<RectangleTransfer>(&transfer.kind)) {
        call_rectangle<instruction::RectanglePrefetch>(context, *rectangle, address, {}, {});
      } else {
        context.b.call(instruction::Prefetch{address.pointer}, {address.offset, context(transfer.predicate)});
      }
    }
  });
}

Expr concatenate(std::vector<Expr> vectors) {
  int count = 0;
  for (const Expr& vector : vectors) count += vector->type.lanes;
  std::vector<int64_t> lanes(count);
  std::iota(lanes.begin(), lanes.end(), 0);
  return shuffle(std::move(vectors), std::move(lanes));
}

Expr evaluate_lanes(const Expr& formula, const ExprMap<Expr>& values, int lanes) {
  const Expr value = substitute(formula, values);
  return value->type.lanes == lanes ? value : broadcast(value, lanes);
}

Expr from_lane(Builder& b, const Expr& vector, const Expr& lane) {
  std::vector<Expr> others;
  for (int i = 0; i < vector->type.lanes; i++) {
    others.push_back(variable("other", {vector->type.scalar}));
    b.call(instruction::ReadLane{}, {slice(vector, i, 1), lane}, others.back());
  }
  return concatenate(std::move(others));
}

Expr zero_outside(Context& context, const Access& access, int group, const Expr& value) {
  // Neighbouring lanes under one mask are taken together.
  struct Run {
    Mask mask;
    std::vector<Expr> places;  // of its lanes in their transfers
  };
  std::vector<Run> runs;
  for (const LaneSource& place : access.groups[group]) {
    Mask mask{boolean(false)};
    if (place.transfer != LaneSource::kNowhere) {
      const Transfer& transfer = access.transfers[place.transfer];
      mask = mask_of(context, transfer, boolean(true), std::get<VectorTransfer>(transfer.kind));
    }
    if (runs.empty() || runs.back().mask != mask) runs.push_back({mask});
    runs.back().places.push_back(constant({Scalar::S32}, place.lane));
  }
  const Expr whole = runs.size() > 1 ? context.b.let("unmasked", value) : value;
  std::vector<Expr> parts;
  int first = 0;
  for (Run& run : runs) {
    const auto lanes = static_cast<int>(run.places.size());
    Expr part = runs.size() > 1 ? slice(whole, std::exchange(first, first + lanes), lanes) : whole;
    const Expr zero = constant(part->type, 0);
    const Expr places = concatenate(std::move(run.places));
    const auto limit = [&](const Expr& index) {
      return broadcast(cast(Scalar::S32, max(min(index, kMostLanes), 0)), lanes);
    };
    if (run.mask.first.defined()) part = select(limit(run.mask.first) <= places, part, zero);
    if (run.mask.end.defined()) part = select(places < limit(run.mask.end), part, zero);
    parts.push_back(select(run.mask.predicate, part, zero));
  }
  return parts.size() == 1 ? parts[0] : concatenate(std::move(parts));
}

Reader::Reader(Context& context, const Access& access, Scalar type, Expr active)
    : context_(&context),
      access_(&access),
      type_(held_type(type)),
      active_(std::move(active)),
      transfers_(access.transfers.size()),
      computed_(access.value.defined() ? access.groups.size() : 0) {
  for (const Access& input : access.inputs)
    inputs_.emplace_back(context, input, input.variable->type.scalar, active_);
}

const Expr& Reader::transfer(int number) {
  Expr& value = transfers_[number];
  if (value.defined()) return value;
  value = load(*context_, access_->storage, access_->transfers[number], active_);
  if (access_->value.defined()) return value;
  if (access_->rounds_to_tf32) value = functions::round_for_tf32(value);
  return value = context_->b.let(access_->storage.name, cast(type_, value));
}

std::vector<Expr> Reader::load_all() {
  for (int number = 0; number < std::ssize(transfers_); number++) transfer(number);
  return transfers_;
}

Expr Reader::stored(int number) {
  const Scalar type = access_->value.defined() ? access_->storage.type : type_;
  std::vector<Expr> lanes;
  for (const LaneSource& place : access_->groups[number]) {
    lanes.push_back(place.transfer == LaneSource::kNowhere ? constant({type}, 0)
                                                           : slice(transfer(place.transfer), place.lane, 1));
  }
  return concatenate(std::move(lanes));
}

Expr Reader::computed(int number) {
  ExprMap<Expr> values;
  if (access_->element.defined()) values[access_->element] = stored(number);
  for (size_t i = 0; i < inputs_.size(); i++) values[access_->inputs[i].variable] = inputs_[i].group(number);
  Expr value = evaluate_lanes(access_->value, values, static_cast<int>(access_->groups[number].size()));
  if (access_->rounds_to_tf32) value = functions::round_for_tf32(value);
  return context_->b.let(access_->storage.name,
                         zero_outside(*context_, *access_, number, cast(type_, value)));
}

Expr Reader::group(int number) {
  if (computed_.empty()) return stored(number);
  if (!computed_[number].defined()) computed_[number] = computed(number);
  return computed_[number];
}

Writer::Writer(Context& context, const Access& access, Expr active, bool atomic)
    : context_(context), access_(access), active_(std::move(active)), atomic_(atomic) {
  for (const Transfer& transfer : access.transfers)
    pending_.push_back({std::vector<Expr>(transfer.lanes), transfer.lanes});
}

void Writer::group(int number, const Expr& value) {
  const std::vector<LaneSource>& places = access_.groups[number];
  for (size_t lane = 0; lane < places.size(); lane++) {
    if (places[lane].transfer == LaneSource::kNowhere) continue;
    Pending& pending = pending_[places[lane].transfer];
    pending.lanes[places[lane].lane] = slice(value, static_cast<int>(lane), 1);
    if (--pending.missing != 0) continue;
    store(access_.transfers[places[lane].transfer], concatenate(pending.lanes));
  }
}

void Writer::store(const Transfer& transfer, const Expr& vector) {
  Builder& b = context_.b;
  const Address address = context_.address(access_.storage, transfer.offset, Way::Store);
  const auto mask = [&](const VectorTransfer& lanes = {}) {
    return mask_of(context_, transfer, active_, lanes);
  };
  std::visit(
      Overloaded{
          [&](const VectorTransfer& lanes) {
            if (const Mask active = mask(lanes); !is_false(active.predicate))
              b.add({Store{vector, address, active, atomic_}});
          },
          [&](const NibbleTransfer& kind) { store_fp4(b, vector, address, mask(), context_(kind.half)); },
          [&](const MatrixTransfer& kind) {
            b.call(instruction::StoreMatrices{kind.count, kind.transposed}, {address.offset, vector});
          },
          [&](const BlockTransfer& kind) {
            b.call(instruction::BlockStore{address.pointer, kind.word_bytes},
                   {address.offset, mask().predicate, vector});
          },
          [&](const RectangleTransfer& kind) {
            call_rectangle<instruction::RectangleStore>(context_, kind, address, vector, {});
          }},
      transfer.kind);
}

}  // namespace convjit
