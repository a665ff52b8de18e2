// Prints a kernel's statements, and the function around them.
#include <algorithm>
#include <bit>

#include "backend/opencl/backend.h"
#include "backend/opencl/instructions.h"
#include "support/arithmetic.h"

namespace convjit::opencl {
namespace {

// The words in which a vector moves.
int word_bytes(ValueType type) {
  const auto size = static_cast<unsigned>(bytes(type.scalar) * type.lanes);
  if (size > 16 || !std::has_single_bit(size)) fail_internal("one access cannot move {}", to_string(type));
  return std::max(bytes(type.scalar), std::min<int>(static_cast<int>(size), 4));
}

// OpenCL 1.2 adds atomically only to integers.
std::string atomic_adder(std::string_view real, std::string_view word, std::string_view exchange) {
  return format(
      "void add_to_{0}(volatile global {1}* sum, {0} x) {{\n"
      "  {1} seen = *sum, expected;\n"
      "  do {{\n"
      "    expected = seen;\n"
      "    seen = {2}(sum, expected, as_{1}(as_{0}(expected) + x));\n"
      "  }} while (seen != expected);\n"
      "}}",
      real, word, exchange);
}

// cl_ext_float_atomics has names for it only from OpenCL C 2.0 on.
constexpr std::string_view kNativeAdder =
    "float __builtin_IB_atomic_add_global_f32(global float* sum, float x);\n"
    "void add_to_float(global uint* sum, float x) { __builtin_IB_atomic_add_global_f32((global float*)sum, "
    "x); }";

class KernelPrinter {
 public:
  KernelPrinter(const Kernel& kernel, const Target& target)
      : kernel_(kernel), target_(target), text_(target), expressions_(text_, kernel) {}

  std::string print() && {
    const std::string arguments = enter();
    print(kernel_.body);
    return format(
        "{}#pragma OPENCL FP_CONTRACT OFF\n\n{}__attribute__((reqd_work_group_size({}, 1, 1)))\n{}kernel "
        "void {}({}) {{\n{}}}\n",
        kernel_.large_registers ? format("// Build with {}\n", kLargeRegistersOption) : "",
        text_.definitions(), kernel_.threads,
        target_.has_warps ? format("__attribute__((intel_reqd_sub_group_size({})))\n", target_.lanes) : "",
        entry_name(kernel_), arguments, text_.body());
  }

 private:
  // Defines what the body starts with, and returns the list of arguments.
  std::string enter() {
    std::vector<std::string> arguments;
    for (size_t i = 0; i < kernel_.pointers.size(); i++) {
      const std::string& name = expressions_.pointers()[i];
      arguments.push_back(
          format("\n    {1} {0}, ulong {0}_start", name,
                 kernel_.pointers[i].written ? "global uchar*" : "const global uchar* restrict"));
      text_.line(format("{0} += {0}_start;", name));
    }
    for (const Parameter& parameter : kernel_.parameters)
      arguments.push_back("\n    " + expressions_.declare(parameter.variable).declaration());
    if (kernel_.shared_bytes > 0) {
      text_.line(format("local uint4 shared_memory[{}];", ceil_div(kernel_.shared_bytes, 16)));
      // Intel's compiler would add the array's address to each constant offset, which then fits no addition.
      // It cannot know that the grid's offset is 0.
      text_.line(
          format("local uchar* const {} = (local uchar*){};", expressions_.shared(),
                 target_.has_warps ? "((size_t)shared_memory ^ get_global_offset(0))" : "shared_memory"));
    }
    const auto number = [&](const Expr& variable, const std::string& value) {
      if (variable.defined() && variable->op == Op::Variable)
        text_.line(format("const {} = {};", expressions_.declare(variable).declaration(), value));
    };
    number(kernel_.block, "get_group_id(0)");
    // How work-items are dealt to sub-groups is the driver's choice.
    number(kernel_.thread, target_.has_warps
                               ? format("get_sub_group_id() * {} + get_sub_group_local_id()", target_.lanes)
                               : "get_local_id(0)");
    return join(arguments, ",");
  }

  void print(const Block& block) {
    for (const Stmt& statement : block) std::visit([&](const auto& node) { print(node); }, statement.node);
  }

  void print(const Let& let) {
    if (expressions_.try_alias(let.variable, let.value)) return;
    const Held& variable = expressions_.declare(let.variable);
    text_.line(format(
        "{}{}{};", let.variable->variability == Variability::Mutable ? "" : "const ", variable.declaration(),
        let.value.defined() ? " = " + variable.initialiser(expressions_.lanes(let.value)) : ""));
  }

  void print(const Assign& assign) {
    const Held& variable = expressions_.held(assign.variable);
    const std::string value = variable.initialiser(expressions_.lanes(assign.value));
    if (!variable.is_array()) return text_.line(format("{} = {};", variable.name, value));
    // The value may be a permutation of the variable.
    Held next = variable;
    next.name = text_.fresh("next");
    text_.line(format("const {} = {};", next.declaration(), value));
    for (int i = 0; i < variable.count; i++) text_.line(format("{} = {};", variable.at(i), next.at(i)));
  }

  static const Expr& predicate_of(const Mask& mask) {
    ensure(!mask.first.defined() && !mask.end.defined(), "a GPU cannot mask part of an access");
    return mask.predicate;
  }

  std::string place(const Address& address, const std::string& type) {
    return format("({} {}*){}", address_space(address.pointer), type,
                  expressions_.address(address.pointer, address.offset));
  }

  void print(const Load& load) {
    const ValueType type = load.variable->type;
    print_read({load.variable, type.scalar == Scalar::F32 ? 0 : word_bytes(type), load.address,
                predicate_of(load.mask)},
               kernel_, expressions_, text_, [&](const std::string& vector, const std::string& at) {
                 return format("*({} const {}*){}", address_space(load.address.pointer), vector, at);
               });
  }

  void print(const Store& store) {
    const ValueType type = store.value->type;
    const Expr& valid = predicate_of(store.mask);
    const std::string head = is_true(valid) ? "" : format("if ({}) ", bare(expressions_.lane(valid)));
    if (!store.atomic_add) {
      const int word = word_bytes(type);
      const std::string vector = vector_type(unsigned_type(word), type.lanes * bytes(type.scalar) / word);
      return text_.line(
          format("{}*{} = {};", head, place(store.address, vector), expressions_.words(store.value, word)));
    }
    const std::vector<std::string> terms = expressions_.lanes(store.value);
    const std::string_view word = unsigned_type(bytes(type.scalar));
    const std::string_view number = c_type(type.scalar, kernel_.index_bits);
    if (type.scalar == Scalar::F64)
      text_.define("#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable");
    if (type.scalar == Scalar::F32 && target_.float_atomics) {
      text_.define(kNativeAdder);
    } else if (is_float(type.scalar)) {
      text_.define(
          atomic_adder(number, word, type.scalar == Scalar::F64 ? "atom_cmpxchg" : "atomic_cmpxchg"));
    }
    for (size_t i = 0; i < terms.size(); i++) {
      text_.line(format("{}{}({} + {}, {});", head,
                        is_float(type.scalar) ? format("add_to_{}", number) : "atomic_add",
                        place(store.address, std::string(word)), i, bare(terms[i])));
    }
  }

  // A loop's bounds are read once.
  Expr settled(const Expr& bound) {
    if (bound->op == Op::Constant ||
        (bound->op == Op::Variable && bound->variability != Variability::Mutable))
      return bound;
    const Expr& fixed = bounds_.emplace_back(index_variable("bound"));
    print(Let{fixed, bound});
    return fixed;
  }

  void print(const For& loop) {
    const std::string end = expressions_.signed_index(settled(loop.end));
    const std::string step = expressions_.lane(settled(loop.step));
    const Held& counter = expressions_.declare(loop.variable);
    // The plan has unrolled what it wants unrolled, and has counted the registers for that.
    text_.line("#pragma unroll 1");
    text_.open(format("for ({} = {}; {} < {}; {} += {})", counter.declaration(),
                      bare(expressions_.lane(loop.begin)), expressions_.signed_index(loop.variable), end,
                      counter.name, step));
    print(loop.body);
    text_.close();
  }

  void print(const If& branch) {
    text_.open(format("if ({})", bare(expressions_.lane(branch.condition))));
    print(branch.then);
    if (!branch.otherwise.empty()) {
      text_.close("else");
      print(branch.otherwise);
    }
    text_.close();
  }

  void print(const Call& call) { print_call(call, kernel_, expressions_, text_); }
  void print(const Comment& comment) { text_.line("// " + comment.text); }

  const Kernel& kernel_;
  const Target& target_;
  Text text_;
  ExpressionPrinter expressions_;
  std::vector<Expr> bounds_;  // kept alive, since variables are known by their addresses
};

}  // namespace

std::string print_opencl(const Kernel& kernel, const Target& target) {
  ensure(target.family == Family::OpenCl, "OpenCL C is printed for an OpenCL target");
  return KernelPrinter(kernel, target).print();
}

}  // namespace convjit::opencl
