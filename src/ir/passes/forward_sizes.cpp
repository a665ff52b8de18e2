// After `let pixels = height * width`, a division by `pixels` would not look like one by a size.
#include "ir/passes.h"
#include "ir/passes/rewrite.h"

namespace convjit::passes {

void forward_sizes(Kernel& kernel) {
  Rewriter rewriter([](const Expr& e, Rewriter& self) { return self.descend(e); });
  bool any = false;
  filter_statements(kernel.body, [&](Stmt& statement) {
    if (any) rewriter.rewrite_operands(statement);
    const auto* let = std::get_if<Let>(&statement.node);
    if (!let || let->variable->variability != Variability::Fixed) return true;
    if (let->value->variability != Variability::Size || let->value->type.scalar != Scalar::Index) return true;
    rewriter.replace(let->variable, let->value);
    any = true;
    return false;
  });
}

}  // namespace convjit::passes
