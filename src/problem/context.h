// Says where an input error happened, from the outside in: "layers.txt:3: '--stag=nhcx': src: ...".
#pragma once

#include "support/error.h"

namespace convjit {

// Runs `work`, and puts `place()` before the message of an input error that it throws.
template <class Place, class Work>
decltype(auto) in_context(Place place, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::Input) throw;
    fail_input("{}: {}", place(), error.what());
  }
}

}  // namespace convjit
