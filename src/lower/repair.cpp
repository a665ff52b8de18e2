#include "lower/repair.h"

#include "expr/functions.h"
#include "lower/sums.h"
#include "lower/transfers.h"

namespace convjit {
namespace {

using functions::is_nan;

// Independent chains of additions, which hide one another's latency.
constexpr size_t kChains = 4;

Expr add_all(std::span<const Expr> pieces) {
  std::vector<Expr> chains(pieces.begin(),
                           pieces.begin() + static_cast<ptrdiff_t>(std::min(kChains, pieces.size())));
  for (size_t i = chains.size(); i < pieces.size(); i++)
    chains[i % kChains] = chains[i % kChains] + pieces[i];
  Expr total = chains[0];
  for (size_t i = 1; i < chains.size(); i++) total = total + chains[i];
  for (int lanes = total->type.lanes; lanes % 2 == 0; lanes /= 2)
    total = slice(total, 0, lanes / 2) + slice(total, lanes / 2, lanes / 2);
  Expr scalar = slice(total, 0, 1);
  for (int lane = 1; lane < total->type.lanes; lane++) scalar = scalar + slice(total, lane, 1);
  return scalar;
}

Expr read_element(Context& context, const View& view, const Expr& inside) {
  if (view.segments != 0) return read_element(context, with_segments_summed(view), inside);
  const Storage& storage = view.storage;
  const auto load = [&] {
    const Address address = context.address(storage, view.offset() * bytes(storage.type), Way::Load);
    return context.b.load(storage.name, {storage.type}, address, {inside});
  };
  if (!view.is_computed()) return load();
  ExprMap<Expr> values;
  if (view.element.defined()) values[view.element] = load();
  for (const Input& input : view.inputs)
    values[input.variable] = read_element(context, input.view, context(input.view.in_bounds()));
  return substitute(view.value, values);
}

// Adds the terms of the loops over `dims` to `sum`. Most sums that are rightly NaN are so after a few terms,
// and then skip the rest.
void add_terms(Context& context, const ExactSum& exact, std::span<const Dim> dims, const PartedSum& sum) {
  Builder& b = context.b;
  if (!dims.empty()) {
    b.loop(dims[0].name, 0, dims[0].extent, [&](const Expr& value) {
      context.bind(dims[0].index, value);
      b.when(!is_nan(sum.total), [&] { add_terms(context, exact, dims.subspan(1), sum); });
    });
    return;
  }
  b.when(context(exact.a.in_bounds() & exact.b.in_bounds()), [&] {
    const Expr left = cast(sum.total->type.scalar, read_element(context, exact.a, boolean(true)));
    const Expr right = cast(sum.total->type.scalar, read_element(context, exact.b, boolean(true)));
    const PartedSum next = settle(b, {sum.total, b.let("term", fma(left, right, sum.remainder))});
    b.assign(sum.total, next.total);
    b.assign(sum.remainder, next.remainder);
  });
}

// Repairs the first lane of `piece`, and then makes it the last.
void repair_lane(Context& context, const Repair& repair, const Expr& piece) {
  Builder& b = context.b;
  const Expr value = b.mutable_variable("exact", slice(piece, 0, 1));
  b.when(is_nan(value) & context(repair.stored), [&] {
    const Expr zero = constant(value->type, 0);
    b.assign(value, zero);
    add_terms(context, repair.sum, repair.sum.dims, {value, b.mutable_variable("remainder", zero)});
  });
  const int lanes = piece->type.lanes;
  b.assign(piece, lanes == 1 ? value : concatenate({b.let("others", slice(piece, 1, lanes - 1)), value}));
}

}  // namespace

// Registers cannot be indexed, so the loops rotate them, and always work on the first.
void repair_sums(Context& context, const Repair& repair, std::span<Expr> pieces) {
  Builder& b = context.b;
  b.comment("Compute again any sum that is NaN, which a structural zero may have made it");
  for (Expr& piece : pieces) {
    // A scaled sum may have overflowed where the exact one does not, so an Inf becomes NaN too.
    if (repair.sum.scale != 1)
      piece = fma(piece, functions::number(piece, 1 / repair.sum.scale), piece * functions::number(piece, 0));
    piece = b.mutable_variable("sum", piece);
  }
  const int lanes = pieces[0]->type.lanes;
  b.when(is_nan(b.let("all_sums", add_all(pieces))), [&] {
    b.loop("piece", 0, std::ssize(pieces), [&](const Expr& number) {
      const Expr first = b.mutable_variable("first", pieces[0]);
      b.loop("lane", 0, lanes, [&](const Expr& lane) {
        context.bind(repair.element, number * lanes + lane);
        repair_lane(context, repair, first);
      });
      for (size_t i = 0; i < pieces.size(); i++)
        b.assign(pieces[i], i + 1 < pieces.size() ? pieces[i + 1] : first);
    });
  });
}

}  // namespace convjit
