#include "lower/transfers.h"

#include <numeric>

#include "expr/functions.h"
#include "lower/nibbles.h"
#include "support/overloaded.h"

namespace convjit {
namespace {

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

void prefetch(Context& context, const Access& access) {
  context.b.when(context(access.transfers[0].predicate), [&] {
    for (const Transfer& transfer : access.transfers) {
      call_rectangle<instruction::RectanglePrefetch>(
          context, std::get<RectangleTransfer>(transfer.kind),
          context.address(access.storage, transfer.offset, Way::Load), {}, {});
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

Reader::Reader(Context& context, const Access& access, Scalar type, Expr active)
    : context_(&context),
      access_(&access),
      type_(held_type(type)),
      active_(std::move(active)),
      transfers_(access.transfers.size()) {
  if (access.zero_point) zero_point_ = std::make_unique<Reader>(context, *access.zero_point, type, active_);
}

const Expr& Reader::transfer(int number) {
  Expr& value = transfers_[number];
  if (value.defined()) return value;
  value = load(*context_, access_->storage, access_->transfers[number], active_);
  if (access_->rounds_to_tf32) value = functions::round_for_tf32(value);
  return value = context_->b.let(access_->storage.name, cast(type_, value));
}

Expr Reader::group(int number) {
  std::vector<Expr> lanes;
  for (const LaneSource& place : access_->groups[number]) {
    lanes.push_back(place.transfer == LaneSource::kNowhere ? constant({type_}, 0)
                                                           : slice(transfer(place.transfer), place.lane, 1));
  }
  const Expr elements = concatenate(std::move(lanes));
  return zero_point_ ? elements - zero_point_->group(number) : elements;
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
