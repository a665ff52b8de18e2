#include "support/error.h"

namespace convjit {

void fail(Error::Kind kind, const std::string& message) {
  throw Error(kind, kind == Error::Kind::Internal ? "internal error: " + message : message);
}

}  // namespace convjit
