#include "support/elements.h"

#include <vector>

#include "support/error.h"

namespace convjit {
namespace {

template <Scalar kType>
const float* table_of() {
  static const std::vector<float> table = [] {
    std::vector<float> values(size_t{1} << bits(kType));
    for (size_t pattern = 0; pattern < values.size(); ++pattern) {
      values[pattern] = static_cast<float>(decode(kType, pattern));
    }
    return values;
  }();
  return table.data();
}

}  // namespace

const float* value_table(Scalar type) {
  switch (type) {
    case Scalar::F16: return table_of<Scalar::F16>();
    case Scalar::BF16: return table_of<Scalar::BF16>();
    case Scalar::E4M3: return table_of<Scalar::E4M3>();
    case Scalar::E5M2: return table_of<Scalar::E5M2>();
    case Scalar::E2M1: return table_of<Scalar::E2M1>();
    case Scalar::E8M0: return table_of<Scalar::E8M0>();
    case Scalar::S16: return table_of<Scalar::S16>();
    case Scalar::S8: return table_of<Scalar::S8>();
    case Scalar::U8: return table_of<Scalar::U8>();
    default: fail_internal("{} has no table of values", name(type));
  }
}

void load_elements(Scalar type, const void* tensor, int64_t offset, int64_t stride, int64_t count,
                   double* values) {
  with_element_reader(type, tensor, [&](auto read) {
    for (int64_t i = 0; i < count; ++i) values[i] = read(offset + i * stride);
  });
}

}  // namespace convjit
