#include "support/log.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>

namespace convjit {
namespace {

struct Sink {
  std::recursive_mutex mutex;  // a handler may call back into the library
  std::function<void(std::string_view)> handler;
};

Sink& sink() {
  static Sink* const instance = new Sink;  // outlives every static object that may log
  return *instance;
}

bool verbose() {
  const char* value = std::getenv("CONVJIT_VERBOSE");
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

}  // namespace

bool log_enabled() {
  const std::lock_guard lock(sink().mutex);
  return sink().handler || verbose();
}

void log_line(std::string_view text) {
  const std::string line = format("convjit: {}", text);
  const std::lock_guard lock(sink().mutex);
  if (const auto handler = sink().handler) {
    handler(line);
  } else if (verbose()) {
    std::fprintf(stderr, "%s\n", line.c_str());
  }
}

void redirect_log(std::function<void(std::string_view)> handler) {
  const std::lock_guard lock(sink().mutex);
  sink().handler = std::move(handler);
}

}  // namespace convjit
