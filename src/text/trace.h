// The convolutions in a trace that PyTorch's profiler wrote with record_shapes=True and
// export_chrome_trace().
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/lines.h"
#include "text/verbose_log.h"

namespace convjit {

bool starts_as_trace(std::string_view start);

// One call gives two cases if it computes both gradients. Throws an input error if the event is damaged.
using TracedCall = std::function<std::vector<LoggedCase>()>;

// Holds one event at a time, so a trace of any length takes little memory. `line` is kept at the line being
// read, and an error in the file itself starts with `where()`.
void read_trace(LineReader& file, int64_t& line, const std::function<std::string()>& where,
                const std::function<void(const TracedCall&)>& visit);

}  // namespace convjit
