// Entries of the disk cache: one is accepted only if it is, byte for byte, what was stored under its key.
#include "compile/disk_cache.h"
#include "fuzz/fuzzers.h"
#include "support/files.h"
#include "support/hash.h"

#include <unistd.h>

namespace convjit {

void fuzz_cache(std::string_view bytes) {
  const DiskCache cache(scratch_folder());
  const std::string key(kDigestLength, '0');
  const std::string path = format("{}/kernels-{}/0/{}", scratch_folder(), ::geteuid(), key);
  const auto stored = [&](std::string_view contents) {
    cache.store(key, contents);
    return read_file(path, 1 << 20);
  };
  const auto found_in = [&](std::string_view entry) {
    write_file(path, {entry});
    return cache.find(key);
  };

  // As the contents.
  const std::string entry = stored(bytes);
  ensure(cache.find(key) == bytes, "what was stored is found");
  if (const std::string damaged = bytes.size() < 4 ? "" : damage(entry, bytes); damaged != entry)
    ensure(!found_in(damaged), "a damaged entry is a miss");

  // As an entry.
  if (const std::optional<std::string> accepted = found_in(bytes))
    ensure(stored(*accepted) == bytes, "only what could have been stored is accepted");
}

}  // namespace convjit
