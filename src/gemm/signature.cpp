#include "gemm/signature.h"

#include "expr/sizes.h"
#include "support/hash.h"

namespace convjit {
namespace {

class Words {
 public:
  void add(int64_t word) { words_.push_back(word); }
  void add(const Expr& e) { add(e.defined() ? static_cast<int64_t>(e->hash) : 0); }

  void add(Gemm& gemm) {
    add(std::ssize(gemm.dims));
    for (const Dim& dim : gemm.dims) {
      add(dim.index);
      add(dim.extent);
    }
    change_formulas(gemm, [&](const Expr& value) {
      add(value);
      return value;
    });
    gemm.for_each_view([&](const View& view) {
      add(view.storage.start);
      add(view.storage.span);
      add(view.axes);
      add(view.unfused);
    });
  }

  std::string digest() const {
    return convjit::digest({{reinterpret_cast<const char*>(words_.data()), words_.size() * sizeof(int64_t)}});
  }

 private:
  void add(const std::vector<Axis>& axes) {
    add(std::ssize(axes));
    for (const Axis& axis : axes) {
      for (const Expr* e : {&axis.index, &axis.extent, &axis.stride, &axis.position}) add(*e);
      add(static_cast<int64_t>(axis.bound));
    }
  }

  std::vector<int64_t> words_;
};

}  // namespace

Signature signature_of(const Problem& problem, const Formulation& formulation, const SizeRule& rule) {
  const SizeTrace trace;
  Result<Steps> steps = formulate(problem, formulation, rule);
  if (!steps) return {};
  Words words;
  for (Gemm& map : steps->before) words.add(map);
  if (std::optional<Gemm>& main = steps->main) words.add(*main);
  for (Gemm& map : steps->after) words.add(map);
  for (const Expr& size : trace.requirements().given) {
    words.add(size);
    for (const int64_t word : {size->range.max, size->multiple, size->typical}) words.add(word);
  }
  return {words.digest(), trace.requirements().given};
}

}  // namespace convjit
