#include "lower/transfers.h"

#include <numeric>

#include "expr/functions.h"
#include "lower/nibbles.h"

namespace convjit {
namespace {

Mask mask_of(const Context& context, const Message& message, const Expr& active) {
  return {context(message.predicate) & active, context(message.first), context(message.end)};
}

template <class Kind>
void call_rectangle(Context& context, const Message& message, const Address& address, const Expr& stored,
                    const Expr& result) {
  Kind kind{message.rectangle.value()};
  kind.pointer = address.pointer;
  std::vector<Expr> arguments{address.offset};
  for (const Expr& field : message.surface) arguments.push_back(context(field));
  if (stored.defined()) arguments.push_back(stored);
  context.b.call(kind, std::move(arguments), result);
}

}  // namespace

void prefetch(Context& context, const Access& access) {
  context.b.when(context(access.messages[0].predicate), [&] {
    for (const Message& message : access.messages) {
      call_rectangle<instruction::RectanglePrefetch>(
          context, message, context.address(access.storage, message.offset, false), {}, {});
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
      messages_(access.messages.size()) {
  if (access.zero_point) zero_point_ = std::make_unique<Reader>(context, *access.zero_point, type, active_);
}

const Expr& Reader::message(int number) {
  Expr& value = messages_[number];
  if (value.defined()) return value;
  const Message& message = access_->messages[number];
  const Storage& storage = access_->storage;
  const ValueType type{storage.type, message.lanes};
  const Address address = context_->address(storage, message.offset, false);
  if (message.matrices != 0) {
    value = variable(storage.name, type);
    context_->b.call(instruction::LoadMatrices{message.matrices, message.transposed}, {address.offset},
                     value);
  } else if (message.rectangle) {
    value = variable(storage.name, type);
    call_rectangle<instruction::RectangleLoad>(*context_, message, address, {}, value);
  } else if (message.word_bytes != 0) {
    value = variable(storage.name, type);
    context_->b.call(instruction::BlockLoad{address.pointer, message.word_bytes},
                     {address.offset, (*context_)(message.predicate)}, value);
  } else if (storage.type == Scalar::E2M1) {
    value = load_fp4(context_->b, storage.name, message.lanes, address, mask_of(*context_, message, active_),
                     (*context_)(message.nibble));
  } else {
    value = context_->b.load(storage.name, type, address, mask_of(*context_, message, active_));
  }
  if (access_->rounds_to_tf32) value = functions::round_for_tf32(value);
  return value = context_->b.let(storage.name, cast(type_, value));
}

Expr Reader::group(int number) {
  std::vector<Expr> lanes;
  for (const Place& place : access_->groups[number]) {
    lanes.push_back(place.message == Place::kNowhere ? constant({type_}, 0)
                                                     : slice(message(place.message), place.lane, 1));
  }
  const Expr elements = concatenate(std::move(lanes));
  return zero_point_ ? elements - zero_point_->group(number) : elements;
}

Writer::Writer(Context& context, const Access& access, Expr active, bool atomic)
    : context_(context), access_(access), active_(std::move(active)), atomic_(atomic) {
  for (const Message& message : access.messages)
    pending_.push_back({std::vector<Expr>(message.lanes), message.lanes});
}

void Writer::group(int number, const Expr& value) {
  const std::vector<Place>& places = access_.groups[number];
  for (size_t lane = 0; lane < places.size(); lane++) {
    if (places[lane].message == Place::kNowhere) continue;
    Pending& pending = pending_[places[lane].message];
    pending.lanes[places[lane].lane] = slice(value, static_cast<int>(lane), 1);
    if (--pending.missing != 0) continue;
    const Message& message = access_.messages[places[lane].message];
    const Address address = context_.address(access_.storage, message.offset, true);
    const Expr vector = concatenate(pending.lanes);
    const Mask mask = mask_of(context_, message, active_);
    if (message.matrices != 0) {
      context_.b.call(instruction::StoreMatrices{message.matrices, message.transposed},
                      {address.offset, vector});
    } else if (message.rectangle) {
      call_rectangle<instruction::RectangleStore>(context_, message, address, vector, {});
    } else if (message.word_bytes != 0) {
      context_.b.call(instruction::BlockStore{address.pointer, message.word_bytes},
                      {address.offset, mask.predicate, vector});
    } else if (access_.storage.type == Scalar::E2M1) {
      store_fp4(context_.b, vector, address, mask, context_(message.nibble));
    } else if (!is_false(mask.predicate)) {
      context_.b.add({Store{vector, address, mask, atomic_}});
    }
  }
}

}  // namespace convjit
