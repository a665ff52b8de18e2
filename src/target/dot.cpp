#include "target/dot.h"

#include <algorithm>

namespace convjit {
namespace {

const DotForm* find_form(const Target& target, Scalar a, Scalar b) {
  const auto found = std::ranges::find_if(target.dots, [&](const DotForm& form) {
    return (form.a == a && form.b == b) || (form.a == b && form.b == a);
  });
  return found == target.dots.end() ? nullptr : &*found;
}

bool is_byte(Scalar type) { return type == Scalar::U8 || type == Scalar::S8; }
bool fits_s16(Scalar type) { return is_byte(type) || type == Scalar::S16; }

}  // namespace

std::optional<Dot> find_dot(const Target& target, Scalar a, Scalar b, int64_t depth) {
  const auto attempt = [&](Scalar read, instruction::DotProduct wanted) -> std::optional<Dot> {
    const DotForm* form = find_form(target, wanted.a, wanted.b);
    if (form == nullptr || depth % wanted.depth() != 0) return std::nullopt;
    return Dot{wanted, read, form->slots};
  };
  std::optional<Dot> dot = attempt(a, {a, b});
  if (!dot && is_byte(a)) dot = attempt(a, {a == Scalar::U8 ? Scalar::S8 : Scalar::U8, b});
  if (!dot && fits_s16(a) && fits_s16(b)) dot = attempt(Scalar::S16, {Scalar::S16, Scalar::S16});
  return dot;
}

bool has_dot(const Target& target, Scalar a, Scalar b) { return find_form(target, a, b) != nullptr; }

}  // namespace convjit
