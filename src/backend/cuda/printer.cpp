// Prints a kernel's statements, and the module around them.
#include <bit>

#include "backend/cuda/backend.h"
#include "backend/cuda/entry.h"
#include "backend/cuda/instructions.h"

namespace convjit::cuda {
namespace {

class StatementPrinter {
 public:
  StatementPrinter(Assembly& assembly, const Kernel& kernel)
      : assembly_(assembly), kernel_(kernel), expressions_(assembly, kernel) {}

  void print(const Block& block) {
    expressions_.enter_block();
    for (const Stmt& statement : block) {
      expressions_.forget();
      std::visit([&](const auto& node) { print(node); }, statement.node);
    }
    expressions_.leave_block();
  }

 private:
  void print_nested(const Block& block) {
    assembly_.indent(1);
    print(block);
    assembly_.indent(-1);
  }

  void print(const Let& let) {
    if (let.variable->variability == Variability::Mutable) {
      expressions_.declare(let.variable);
      if (let.value.defined()) print(Assign{let.variable, let.value});
      return;
    }
    const size_t start = assembly_.position();
    expressions_.alias(let.variable, expressions_.snapshot(let.value));
    assembly_.annotate(start, let.variable->name);
  }

  void print(const Assign& assign) {
    expressions_.move(expressions_.print(assign.variable), expressions_.print(assign.value),
                      assign.variable->type.scalar);
  }

  // ".v4.b32" and the like. Narrow accesses use the low bits of a word.
  std::string access_type(ValueType type) {
    const auto size = static_cast<unsigned>(bits(type.scalar) * type.lanes);
    if (size < 8 || size > 128 || !std::has_single_bit(size)) {
      fail_internal("one access cannot move {}", to_string(type));
    }
    if (size < 32) return format(".u{}", size);
    const size_t count = Vectors::count(type);
    return format("{}.{}", count > 1 ? format(".v{}", count) : "",
                  expressions_.vectors().raw_type(type.scalar));
  }

  Operand guard(const Mask& mask) {
    ensure(!mask.first.defined() && !mask.end.defined(), "a GPU cannot mask part of an access");
    return is_true(mask.predicate) ? Operand() : expressions_.scalar(mask.predicate);
  }

  static std::string vector(const Operands& words) { return words.size() == 1 ? words[0] : braces(words); }

  void print(const Load& load) {
    const int pointer = load.address.pointer;
    // The assembler may move a read-only load anywhere, even above the wait for the previous kernel.
    const auto* space = pointer == Address::kShared                                    ? "ld.shared"
                        : kernel_.pointers.at(pointer).written || kernel_.starts_early ? "ld.global"
                                                                                       : "ld.global.nc";
    const std::string address = expressions_.address(pointer, load.address.offset);
    const Operand predicate = guard(load.mask);
    const ValueType type = load.variable->type;
    const Operands& words = expressions_.declare(load.variable);
    if (!predicate.empty()) expressions_.move(words, Operands(words.size(), "0"), type.scalar);
    assembly_.emit(space + access_type(type), {vector(words), address}, predicate);
  }

  void print(const Store& store) {
    const Operands words = expressions_.print(store.value);
    const Operand predicate = guard(store.mask);
    const ValueType type = store.value->type;
    const int pointer = store.address.pointer;
    if (!store.atomic_add) {
      assembly_.emit((pointer == Address::kShared ? "st.shared" : "st.global") + access_type(type),
                     {expressions_.address(pointer, store.address.offset), vector(words)}, predicate);
      return;
    }
    for (int i = 0; i < type.lanes; i++) {
      assembly_.emit(format("red.global.add.{}", name(type.scalar)),
                     {expressions_.address(pointer, store.address.offset, i * bytes(type.scalar)), words[i]},
                     predicate);
    }
  }

  void print(const For& loop) {
    const std::string_view type = expressions_.number_type(Scalar::Index);
    const Operand end = expressions_.snapshot(loop.end)[0];
    const Operand step = expressions_.snapshot(loop.step)[0];
    const Operand counter = expressions_.declare(loop.variable)[0];
    expressions_.move({counter}, expressions_.print(loop.begin), Scalar::Index);
    const auto has_more = [&] {
      return assembly_.compute(Register::Predicate, format("setp.lt.{}", type), {counter, end});
    };
    const std::string again = assembly_.new_label("for_" + loop.variable->name);
    const bool may_be_empty = loop.begin->range.max >= loop.end->range.min;
    if (may_be_empty) assembly_.emit("bra", {again + "_end"}, "!" + has_more());
    assembly_.place_label(again);
    // The plan has unrolled what it wants unrolled, and has counted the registers for that.
    assembly_.emit(".pragma", {"\"nounroll\""});
    print_nested(loop.body);
    assembly_.emit(format("add.{}", type), {counter, counter, step});
    assembly_.emit("bra", {again}, has_more());
    if (may_be_empty) assembly_.place_label(again + "_end");
  }

  void print(const If& branch) {
    const std::string end = assembly_.new_label("end_if");
    const std::string otherwise = branch.otherwise.empty() ? end : assembly_.new_label("else");
    assembly_.emit("bra", {otherwise}, "!" + expressions_.scalar(branch.condition));
    print_nested(branch.then);
    if (!branch.otherwise.empty()) {
      assembly_.emit("bra", {end});
      assembly_.place_label(otherwise);
      print_nested(branch.otherwise);
    }
    assembly_.place_label(end);
  }

  void print(const Call& call) { print_call(call, kernel_, expressions_, assembly_); }
  void print(const Comment& comment) { assembly_.comment(comment.text); }

  Assembly& assembly_;
  const Kernel& kernel_;
  ExpressionPrinter expressions_;
};

std::string argument_list(const Kernel& kernel) {
  std::vector<std::string> arguments;
  const auto add = [&](int alignment, std::string_view name, size_t bytes) {
    if (bytes > 0) arguments.push_back(format("\n    .param .align {} .b8 {}[{}]", alignment, name, bytes));
  };
  for (size_t i = 0; i < kernel.tensor_maps.size(); i++) add(64, tensor_map_argument(kernel, i), 128);
  add(8, kPointersArgument, 8 * kernel.pointers.size());
  add(8, kParametersArgument, kernel.parameters.size() * kernel.index_bits / 8);
  return join(arguments, ",");
}

}  // namespace

std::string print_ptx(const Kernel& kernel, const Target& target) {
  ensure(target.family == Family::Cuda, "PTX is printed for a CUDA target");
  Assembly assembly(target.capability);
  StatementPrinter(assembly, kernel).print(kernel.body);
  assembly.emit("ret");

  std::string text = format(".version {}.{}\n.target {}\n.address_size 64\n\n", assembly.version() / 10,
                            assembly.version() % 10,
                            target.name.ends_with('a') ? target.name : format("sm_{}", target.capability));
  if (kernel.shared_bytes > 0) text += format(".extern .shared .align 1024 .b8 {}[];\n\n", kSharedMemory);
  // The two bounds fix the registers of a thread, without which the assembler ignores setmaxnreg.
  text += format(".visible .entry {}({})\n.reqntid {}, 1, 1\n.minnctapersm {}\n", entry_name(kernel),
                 argument_list(kernel), kernel.threads, kernel.blocks_per_unit);
  if (kernel.cluster > 1) text += format(".explicitcluster\n.reqnctapercluster {}, 1, 1\n", kernel.cluster);
  return text + "{\n" + assembly.text() + "}\n";
}

}  // namespace convjit::cuda
