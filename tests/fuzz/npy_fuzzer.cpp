// .npy files: an error names the file. Every element of an array lies in its data, and survives saving.
#include "cli/npy.h"
#include "fuzz/fuzzers.h"
#include "support/files.h"

namespace convjit {
namespace {

// The elements' bytes in C order.
std::string gather(const cli::Array& array, int64_t elements) {
  std::string data;
  for (int64_t position = 0; position < elements; ++position) {
    int64_t offset = 0;
    int64_t rest = position;
    for (size_t dim = array.sizes.size(); dim-- > 0; rest /= array.sizes[dim])
      offset += rest % array.sizes[dim] * array.strides[dim];
    ensure(offset >= 0 && offset < elements, "an element lies in the data");
    array.element(offset);
    data += array.data.substr(offset * array.element_bytes, array.element_bytes);
  }
  return data;
}

}  // namespace

void fuzz_npy(std::string_view bytes) {
  const std::string path = scratch_folder() + "/array.npy";
  write_file(path, {bytes});
  auto array = attempt([&] { return cli::read_npy(path); }, "array.npy");
  if (!array) return;
  int64_t elements = 1;
  for (const int64_t size : array->sizes) elements *= size;
  ensure(std::ssize(array->data) == elements * array->element_bytes,
         "the data are as long as the shape says");
  array->data = gather(*array, elements);
  cli::write_npy(path, *array);
  const cli::Array again = cli::read_npy(path);
  ensure(again.type_name() == array->type_name() && again.sizes == array->sizes &&
             gather(again, elements) == array->data,
         "an array survives saving");
}

}  // namespace convjit
