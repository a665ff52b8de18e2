#include "gemm/buckets.h"

#include <bit>

#include "support/arithmetic.h"

namespace convjit {
namespace {

int64_t round_up_to_bits(int64_t value, int significant) {
  const int dropped = static_cast<int>(std::bit_width(static_cast<uint64_t>(value))) - significant;
  return dropped <= 0 ? value : round_up(value, int64_t{1} << dropped);
}

int64_t middle_of_bucket(int64_t value, SizeKind kind) {
  if (kind == SizeKind::Count) return round_up_to_bits(value, 2);
  if (kind == SizeKind::Side) return value <= 64 ? value : round_up_to_bits(value, value <= 256 ? 3 : 2);
  if (value <= 16) return value;
  if (value <= 256) return value <= 48 ? 32 : 128;
  const int above = static_cast<int>(std::bit_width(static_cast<uint64_t>(value - 1)));
  return int64_t{1} << (above + above % 2 - 1);
}

}  // namespace

Bucket bucket_of(int64_t value, SizeKind kind, int64_t granule) {
  const int64_t middle = middle_of_bucket(value, kind);
  int64_t multiple = power_of_two_in(value, granule);
  // Each multiple is another kernel for every tiling, and the narrowest vectors gain the least.
  if (kind == SizeKind::Length && multiple * 2 < granule) multiple = 1;
  if (middle == value && value <= 16) return {value, multiple};
  if (power_of_two_in(middle, granule) == multiple) return {middle, multiple};
  return {round_up(middle, granule) - multiple % granule, multiple};
}

}  // namespace convjit
