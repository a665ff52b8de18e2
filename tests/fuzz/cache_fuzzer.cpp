// Entries of the disk cache: one is accepted only if it is, byte for byte, what was stored under its key.
#include "compile/disk_cache.h"
#include "fuzz/fuzzers.h"
#include "support/files.h"
#include "support/hash.h"

#include <unistd.h>

namespace convjit {
namespace {

// One edit to `entry`, chosen by `choice`, of four bytes or more.
std::string damage(std::string entry, std::string_view choice) {
  const auto byte = [&](size_t i) -> size_t { return static_cast<unsigned char>(choice[i]); };
  const size_t at = (byte(1) | byte(2) << 8) % entry.size();
  switch (byte(0) % 4) {
    case 0: return entry.erase(at);
    case 1: return entry.erase(at, byte(3));
    case 2: return entry.insert(at + 1, 1, choice[3]);
    default: return entry.replace(at, 1, 1, choice[3]);
  }
}

}  // namespace

void fuzz_cache(std::string_view bytes) {
  const DiskCache cache(scratch_folder());
  const std::string key(kDigestLength, '0');
  const std::string path = format("{}/kernels-{}/0/{}", scratch_folder(), ::geteuid(), key);
  const auto stored = [&](const Binary& binary) {
    cache.store(key, binary);
    return read_file(path, 1 << 20);
  };
  const auto found_in = [&](std::string_view entry) {
    write_file(path, {entry});
    return cache.find(key);
  };

  // As a binary.
  const Binary binary{std::string(bytes), static_cast<int>(bytes.size() % 256),
                      static_cast<int>(bytes.size())};
  const std::string entry = stored(binary);
  const std::optional<Binary> whole = cache.find(key);
  ensure(whole && whole->bytes == binary.bytes && whole->registers == binary.registers &&
             whole->spilled_bytes == binary.spilled_bytes,
         "what was stored is found");
  if (const std::string damaged = bytes.size() < 4 ? "" : damage(entry, bytes); damaged != entry)
    ensure(!found_in(damaged), "a damaged entry is a miss");

  // As an entry.
  if (const std::optional<Binary> accepted = found_in(bytes))
    ensure(stored(*accepted) == bytes, "only what could have been stored is accepted");
}

}  // namespace convjit
