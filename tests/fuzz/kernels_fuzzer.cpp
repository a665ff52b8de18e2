// Files of exported kernels: any damage is noticed, and an error names the file.
#include "compile/kernel_file.h"
#include "fuzz/fuzzers.h"
#include "support/hash.h"

namespace convjit {

void fuzz_kernels(std::string_view bytes) {
  const auto read = [](std::string_view file) {
    return attempt([&] { return KernelFile::parse(file, "mine"); }, "mine: ");
  };
  const std::string given(bytes);
  const KernelFile file{"avx2", given.substr(0, 9), "", given, "\n", given};
  const std::string whole = file.bytes();
  ensure(read(whole) == file, "a file survives saving");
  if (const std::string damaged = bytes.size() < 4 ? "" : damage(whole, bytes); damaged != whole)
    ensure(!read(damaged), "a damaged file is refused");

  // As a file, and as the rest of one whose checksum is right.
  for (const std::string& other : {given, format("convjit-kernels 1 {}\n{}", digest({bytes}), bytes)}) {
    if (const std::optional<KernelFile> accepted = read(other))
      ensure(read(accepted->bytes()) == accepted, "what is read can be saved");
  }
}

}  // namespace convjit
