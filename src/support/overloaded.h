// A visitor for std::variant made of lambdas.
#pragma once

namespace convjit {

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace convjit
