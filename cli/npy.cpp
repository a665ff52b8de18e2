#include "cli/npy.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "problem/validate.h"
#include "support/elements.h"
#include "support/error.h"
#include "support/files.h"
#include "support/words.h"

namespace convjit::cli {
namespace {

static_assert(std::endian::native == std::endian::little);
constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxRank = 64;

struct NumpyType {
  char kind;
  Scalar scalar;
};
// ml_dtypes saves float8_e5m2 as a float of one byte.
constexpr NumpyType kTypes[] = {{'f', Scalar::F64},  {'f', Scalar::F32}, {'f', Scalar::F16},
                                {'f', Scalar::E5M2}, {'i', Scalar::S32}, {'i', Scalar::S8},
                                {'u', Scalar::U8}};

// What follows `key` and its colon in the header, which is a Python dictionary.
std::string_view value_of(std::string_view header, std::string_view key) {
  size_t at = std::min(header.find(format("'{}'", key)), header.find(format("\"{}\"", key)));
  if (at != std::string_view::npos) at = header.find_first_not_of(" \t\n:", at + key.size() + 2);
  if (at == std::string_view::npos) fail_input("its header has no '{}'", key);
  return header.substr(at);
}

// Says whether the bytes are in big-endian order.
bool parse_type(std::string_view value, Array& array) {
  if (value[0] != '\'' && value[0] != '"')
    fail_input("it holds records, but only plain numbers can be convolved");
  const std::string_view text = value.substr(1, value.find(value[0], 1) - 1);
  const std::string_view code = text.substr(text.find_first_of("<>|=") == 0 ? 1 : 0);
  constexpr std::string_view kCodes[] = {"f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1",
                                         "u2", "u4", "u8", "b1", "f1", "V1", "V2"};
  if (std::find(std::begin(kCodes), std::end(kCodes), code) == std::end(kCodes)) {
    fail_input("its type is {}, but only real floats of up to 64 bits, integers and booleans are read",
               quote(text));
  }
  array.kind = code[0];
  array.element_bytes = code[1] - '0';
  return text[0] == '>';
}

std::vector<int64_t> parse_shape(std::string_view value) {
  const size_t end = value.find(')');
  if (value[0] != '(' || end == std::string_view::npos)
    fail_input("its shape {} is not a tuple", quote(value));
  std::string items(value.substr(1, end - 1));
  std::erase_if(items, [](char c) { return c == ' ' || c == 'L'; });  // Python 2 wrote 3L
  if (items.ends_with(',')) items.pop_back();
  if (items.empty()) return {};
  std::vector<int64_t> sizes;
  double elements = 1;
  for (std::string_view item : split(items, ',')) {
    sizes.push_back(to_integer(item).value_or(-1));
    elements *= static_cast<double>(std::max<int64_t>(sizes.back(), 1));
    if (sizes.back() < 0 || elements > kMaxElements || sizes.size() > kMaxRank) {
      fail_input("its shape {} must list sizes of 0 or more, with at most {} elements in all",
                 quote(value.substr(0, end + 1)), kMaxElements);
    }
  }
  return sizes;
}

// Returns the number of elements.
int64_t set_strides(Array& array, bool fortran_order) {
  const size_t rank = array.sizes.size();
  array.strides.resize(rank);
  int64_t elements = 1;
  for (size_t i = 0; i < rank; ++i) {
    const size_t dim = fortran_order ? i : rank - 1 - i;
    array.strides[dim] = elements;
    elements *= array.sizes[dim];
  }
  return elements;
}

std::string read_header(InputFile& file, std::string_view start) {
  if (start.starts_with("PK"))
    fail_input("it is a zip archive, such as .npz or .pt; save one array with numpy.save");
  if (start.size() < 8 || !start.starts_with(kMagic)) fail_input("it does not start as a .npy file does");
  const int version = static_cast<uint8_t>(start[6]);
  if (version < 1 || version > 3) fail_input("it has version {}, but only versions 1 to 3 are read", version);
  uint32_t length = 0;
  const std::string length_bytes = file.read(version == 1 ? 2 : 4);
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  if (length > kMaxNpyHeaderBytes) {
    fail_input("its header has {} bytes, but the limit is {}", length, kMaxNpyHeaderBytes);
  }
  std::string header = file.read(length);
  if (header.size() < length) fail_input("it ends inside its header");
  return header;
}

Array read_array(InputFile& file, std::string_view start) {
  const std::string header = read_header(file, start);
  Array array;
  const bool big_endian = parse_type(value_of(header, "descr"), array);
  array.sizes = parse_shape(value_of(header, "shape"));
  const std::string_view order = value_of(header, "fortran_order");
  if (!order.starts_with("True") && !order.starts_with("False"))
    fail_input("its fortran_order is not True or False");
  const size_t bytes = set_strides(array, order.starts_with("True")) * array.element_bytes;
  // Asking first spares reading gigabytes of a file that is bound to be refused.
  const size_t available = file.remaining().value_or(bytes);
  if (available >= bytes) array.data = file.read(bytes);
  if (array.data.size() < bytes) {
    fail_input("it is cut short: {} of shape ({}) needs {} bytes, but it has {}", array.type_name(),
               join(array.sizes, ", "), bytes, available < bytes ? available : array.data.size());
  }
  for (size_t i = 0; big_endian && i < bytes; i += array.element_bytes) {
    std::reverse(&array.data[i], &array.data[i] + array.element_bytes);
  }
  return array;
}

}  // namespace

Array Array::zeros(Scalar type, std::vector<int64_t> sizes) {
  Array array{.sizes = std::move(sizes)};
  for (const NumpyType& known : kTypes) {
    if (known.scalar != type || type == Scalar::E5M2) continue;
    array.kind = known.kind;
    array.element_bytes = bytes(type);
  }
  array.data.resize(set_strides(array, false) * array.element_bytes);
  return array;
}

std::optional<Scalar> Array::scalar() const {
  if (kind == 'V') return named;
  for (const NumpyType& known : kTypes) {
    if (known.kind == kind && bytes(known.scalar) == element_bytes) return known.scalar;
  }
  return std::nullopt;
}

std::string Array::type_name() const {
  if (kind == 'b') return "bool";
  if (kind == 'V') return format("void{}", 8 * element_bytes);
  return format("{}{}", kind == 'f' ? "float" : kind == 'i' ? "int" : "uint", 8 * element_bytes);
}

double Array::element(int64_t offset) const {
  if (const std::optional<Scalar> type = scalar())
    return load_element(*type, &data[offset * element_bytes], 0);
  uint64_t pattern = 0;
  std::memcpy(&pattern, &data[offset * element_bytes], element_bytes);
  const int unused_bits = 64 - 8 * element_bytes;
  return kind == 'i' ? static_cast<double>(static_cast<int64_t>(pattern << unused_bits) >> unused_bits)
                     : static_cast<double>(pattern);
}

Array read_npy(const std::string& path) {
  InputFile file(path);
  const std::string start = file.read(8);
  try {
    return read_array(file, start);
  } catch (const Error& error) {
    fail_input("cannot use '{}': {}", path, error.what());
  }
}

void write_npy(const std::string& path, const Array& array) {
  std::string header =
      format("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({})}}", array.kind, array.element_bytes,
             join(array.sizes, " ", [](int64_t size) { return format("{},", size); }));
  constexpr size_t kStartBytes = 10, kDataAlignment = 64;
  header.append(kDataAlignment - 1 - (kStartBytes + header.size()) % kDataAlignment, ' ').push_back('\n');
  const char version_and_length[] = {1, 0, static_cast<char>(header.size() % 256),
                                     static_cast<char>(header.size() / 256)};
  write_file(path, {kMagic, {version_and_length, sizeof version_and_length}, header, array.data});
}

}  // namespace convjit::cli
