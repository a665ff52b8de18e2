#include "fuzz/fuzzers.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <filesystem>

#include "support/words.h"

namespace convjit {

std::span<const Fuzzer> fuzzers() {
  static constexpr Fuzzer kAll[] = {
      {"batch", fuzz_batch},     {"cache", fuzz_cache}, {"descriptor", fuzz_descriptor},
      {"kernels", fuzz_kernels}, {"log", fuzz_log},     {"npy", fuzz_npy},
      {"range", fuzz_range},     {"table", fuzz_table}, {"tag", fuzz_tag},
      {"tiling", fuzz_tiling},   {"trace", fuzz_trace}};
  return kAll;
}

void check_refusal(const Error& error, std::string_view place) {
  const std::string_view message = error.what();
  const bool printable = std::ranges::none_of(message, [](unsigned char code) { return code < ' '; });
  if (error.kind() != Error::Kind::Input || !printable || message.find(place) == std::string_view::npos)
    fail_internal("not a proper refusal: {}", message);
}

bool has_long_lists(std::string_view text) {
  double cases = 1;
  for (size_t at = text.find("--"); at != std::string_view::npos;) {
    const size_t next = text.find("--", at + 2);
    cases *= static_cast<double>(std::ranges::count(text.substr(at, next - at), ',') + 1);
    at = next;
  }
  return cases > 64;
}

bool has_byte_order_mark(std::string_view text) {
  return text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
         text.find("\xEF\xBB\xBF") != std::string_view::npos;
}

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

const std::string& scratch_folder() {
  static const struct Folder {
    Folder() { ensure(::mkdtemp(path.data()) != nullptr, "there is a folder for temporary files"); }
    ~Folder() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
    std::string path = std::filesystem::temp_directory_path() / "convjit-fuzz-XXXXXX";
  } folder;
  return folder.path;
}

namespace {

struct Session {
  const Fuzzer* fuzzer = nullptr;
  double seconds = 0;  // of CPU time; 0 is no limit
  int64_t inputs = 0;
};

Session session;

}  // namespace

// libFuzzer leaves options with two dashes alone.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  std::vector<std::string_view> names;
  for (const Fuzzer& fuzzer : fuzzers()) names.push_back(fuzzer.name);
  for (const std::string_view word : std::span(*words, *count)) {
    const std::string_view value = word.substr(word.find('=') + 1);
    if (word.starts_with("--parser=")) session.fuzzer = &fuzzers()[parse_choice("parser", value, names)];
    if (word.starts_with("--seconds=")) session.seconds = to_real(value).value_or(0);
  }
  ensure(session.fuzzer != nullptr, "--parser=NAME is given");
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  session.fuzzer->run({data, size});
  // libFuzzer's own limit is of wall time, which means little on a busy machine. This signal ends it cleanly.
  if (++session.inputs % 64 == 0 && session.seconds > 0 &&
      static_cast<double>(std::clock()) > session.seconds * CLOCKS_PER_SEC)
    std::raise(SIGUSR1);
  return 0;
}

}  // namespace convjit
