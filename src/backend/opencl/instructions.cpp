#include "backend/opencl/instructions.h"

#include "support/error.h"

namespace convjit::opencl {
namespace {

using namespace instruction;

int total_bytes(const Expr& e) { return e->type.lanes * bytes(e->type.scalar); }

std::string_view matrix_type(Scalar type) {
  return type == Scalar::S8 ? "i8" : type == Scalar::F32 ? "tf32" : name(type);
}

// The size of an element of the array that a 2D block message takes.
int word_bytes(const Rectangle& shape) {
  return shape.form == Rectangle::Form::Plain ? shape.element_bytes * std::max(shape.columns / 16, 1) : 4;
}

class CallPrinter {
 public:
  CallPrinter(const Call& call, const Kernel& kernel, ExpressionPrinter& expressions, Text& text)
      : call_(call), kernel_(kernel), expressions_(expressions), text_(text) {}

  template <class Other>
  void operator()(const Other&) {
    fail_internal("OpenCL has no instruction {}", record(call_.instruction).name);
  }

  void operator()(const Barrier& i) {
    ensure(i.threads == kernel_.threads, "an OpenCL barrier holds the whole block");
    text_.line("barrier(CLK_LOCAL_MEM_FENCE);");
  }

  // Intel's compilers leave the extension's own names unresolved. These are what they stand for.
  void operator()(const SplitBarrier& i) {
    const std::string function = format("__builtin_IB_thread_group_barrier_{}", i.wait ? "wait" : "signal");
    text_.define(format("void {}(void);", function));
    if (!i.wait) text_.line("mem_fence(CLK_LOCAL_MEM_FENCE);");
    text_.line(function + "();");
  }

  void operator()(const WarpBarrier&) { text_.line("sub_group_barrier(CLK_LOCAL_MEM_FENCE);"); }

  // A broadcast tells the compiler that its result is uniform.
  void operator()(const ReadLane&) {
    const std::string value =
        format("{}({}, (uint){})",
               as_constant(call_.arguments[1]) ? "sub_group_broadcast" : "intel_sub_group_shuffle",
               bare(argument(0)), argument(1));
    call_.result->variability == Variability::Mutable
        ? text_.line(format("{} = {};", expressions_.held(call_.result).name, value))
        : define(0, value);
  }

  void operator()(const Dpas& i) {
    const bool tf32 = i.a == Scalar::F32;
    const bool narrow = i.columns == 16 && !tf32;
    // The integer forms tell signed from unsigned by their operands' types.
    const auto operand = [&](int index, Scalar type, std::string_view words, int size) {
      return format("as_{}{}({})", type == Scalar::U8 ? "u" : "", words,
                    expressions_.words(call_.arguments[index], size));
    };
    const std::string left = vector_type(tf32     ? "float"
                                         : narrow ? "short"
                                                  : "int",
                                         tf32 || i.paired ? i.rows / 2 : i.rows);
    const Held& sum = expressions_.held(call_.result);
    const std::string product =
        format("intel_sub_group_{}_{}_{}matrix_mad_k{}({}, {}, {})", matrix_type(i.a), matrix_type(i.b),
               i.paired ? "split_" : "", 32 / bytes(i.a), operand(0, i.a, left, narrow ? 2 : 4),
               operand(1, i.b, tf32 ? "float8" : "int8", 4),
               is_float(i.a) ? sum.name : format("as_{}({})", vector_type("int", i.rows), sum.name));
    text_.line(is_float(i.a) ? format("{} = {};", sum.name, product)
                             : format("{} = as_{}({});", sum.name, vector_type("uint", i.rows), product));
  }

  // Without cl_khr_integer_dot_product, Intel's compiler finds dp4a in the spelt-out sum.
  void operator()(const DotProduct& i) {
    const auto element = [](Scalar type) { return type == Scalar::U8 ? "uchar" : "char"; };
    const std::string function = format("dot_{}_{}", name(i.a), name(i.b));
    text_.define(
        format("uint {0}(uint left, uint right, uint sum) {{\n"
               "  const {1}4 a = as_{1}4(left);\n"
               "  const {2}4 b = as_{2}4(right);\n"
               "#ifdef __opencl_c_integer_dot_product_input_4x8bit\n"
               "  return sum + dot(a, b);\n"
               "#else\n"
               "  return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;\n"
               "#endif\n"
               "}}",
               function, element(i.a), element(i.b)));
    const Held& sums = expressions_.held(call_.result);
    for (int k = 0; k < sums.count; k++) {
      const Expr left = slice(call_.arguments[0], 4 * k, 4);
      const Expr right = slice(call_.arguments[1], 4 * k, 4);
      text_.line(format("{0} = {1}({2}, {3}, {0});", sums.at(k), function, expressions_.words(left, 4),
                        expressions_.words(right, 4)));
    }
  }

  void operator()(const BlockLoad& i) {
    print_read({call_.result, i.word_bytes, {i.pointer, call_.arguments[0]}, call_.arguments[1]}, kernel_,
               expressions_, text_, [&](const std::string& /*type*/, const std::string& at) {
                 return block_call("read", i.pointer, i.word_bytes, call_.result, at) + ")";
               });
  }

  void operator()(const BlockStore& i) {
    const Expr& vector = call_.arguments[2];
    text_.line(format("{}{}, {});", condition(1),
                      block_call("write", i.pointer, i.word_bytes, vector,
                                 expressions_.address(i.pointer, call_.arguments[0])),
                      expressions_.words(vector, i.word_bytes)));
  }

  void operator()(const RectangleLoad& i) {
    const Held& result = fixed_result(word_bytes(i));
    text_.line(result.declaration() + ";");
    const std::string_view action = i.form == Rectangle::Form::Plain    ? "read"
                                    : i.form == Rectangle::Form::Packed ? "read_transform"
                                                                        : "read_transpose";
    rectangle_call(action, i, format(", (private {}*)&{}", result.unit, result.name));
  }

  void operator()(const RectangleStore& i) {
    const Expr& vector = call_.arguments[4];
    const Held rows{text_.fresh("rows"), unsigned_type(word_bytes(i)), word_bytes(i), i.rows};
    text_.line(format("{} = {};", rows.declaration(), expressions_.words(vector, rows.unit_bytes)));
    rectangle_call("write", i, format(", (private {}*)&{}", rows.unit, rows.name));
  }

  void operator()(const RectanglePrefetch& i) { rectangle_call("prefetch", i, ""); }

  // OpenCL's own prefetch() leaves no instruction, or skips the first cache. The 4 asks for both.
  void operator()(const Prefetch& i) {
    text_.define(
        "void __builtin_IB_lsc_prefetch_global_uint(const global uint* base, int offset, int caches);");
    text_.line(format("{}__builtin_IB_lsc_prefetch_global_uint((const global uint*){}, 0, 4);", condition(1),
                      expressions_.address(i.pointer, call_.arguments[0])));
  }

 private:
  std::string condition(int index) {
    return is_true(call_.arguments[index]) ? "" : format("if ({}) ", bare(argument(index)));
  }

  std::string argument(int index) { return expressions_.lane(call_.arguments[index]); }

  const Held& fixed_result(int word) {
    ensure(call_.result->variability != Variability::Mutable, "a message defines its result");
    return expressions_.declare(call_.result, word);
  }

  void define(int word, const std::string& value) {
    text_.line(format("const {} = {};", fixed_result(word).declaration(), value));
  }

  // Up to its first argument.
  static std::string block_call(std::string_view action, int pointer, int word, const Expr& vector,
                                const std::string& address) {
    return format("intel_sub_group_block_{}{}(({} {}*){}", action,
                  vector_type(word == 2 ? "_us" : "", total_bytes(vector) / word), address_space(pointer),
                  unsigned_type(word), address);
  }

  // A surface starts on a 64-byte boundary, so it takes in what lies before the rectangle.
  void rectangle_call(std::string_view action, const Rectangle& i, const std::string& last) {
    std::string base = expressions_.address(i.pointer, call_.arguments[0]);
    std::string column = "0";
    if (i.surface_bytes > 64) {
      const std::string lead = text_.fresh("lead");
      // Messages that are whole lines apart then share it.
      const Expr& offset = call_.arguments[0];
      const int64_t lines = constant_term(offset) / 64 * 64;
      text_.line(
          format("const int {} = (size_t){} & 63;", lead, expressions_.address(i.pointer, offset - lines)));
      base = format("({} - {})", base, lead);
      column = format("{} >> {}", lead, i.element_bytes / 2);
    }
    text_.line(
        format("intel_sub_group_2d_block_{}_{}b_{}r{}x{}c((global void*){}, {}, (int){}, (int){}, (int2)({}, "
               "(int){}){});",
               action, 8 * i.element_bytes, i.rows, i.columns, i.blocks, base, i.surface_bytes, argument(2),
               argument(1), column, argument(3), last));
  }

  const Call& call_;
  const Kernel& kernel_;
  ExpressionPrinter& expressions_;
  Text& text_;
};

}  // namespace

void print_read(const Read& read, const Kernel& kernel, ExpressionPrinter& expressions, Text& text,
                const std::function<std::string(const std::string&, const std::string&)>& spell) {
  const auto [pointer, offset] = read.address;
  const Held& variable = expressions.declare(read.variable, read.word_bytes);
  const std::string type = vector_type(variable.unit, variable.count);
  const auto define = [&](const std::string& value) {
    text.line(format("const {} = {};", variable.declaration(), value));
  };
  if (is_true(read.valid)) return define(spell(type, expressions.address(pointer, offset)));
  const std::string condition = expressions.lane(read.valid);
  if (!text.target().has_warps || pointer == Address::kShared || kernel.pointers[pointer].written)
    return define(
        format("{} ? {} : ({})0", condition, spell(type, expressions.address(pointer, offset)), type));
  // Xe has no masked load, and a branch would keep each from overlapping the next. So what is masked reads
  // the start of the tensor. It becomes zero only where it is used, since that waits for the load.
  const std::string valid = text.fresh("valid");
  text.line(format("const bool {} = {};", valid, bare(condition)));
  define(spell(type, format("({} + ({} ? {} : 0))", expressions.pointers()[pointer], valid,
                            expressions.lane(offset))));
  expressions.rename(read.variable, format("({} ? {} : ({})0)", valid, variable.name, type));
}

void print_call(const Call& call, const Kernel& kernel, ExpressionPrinter& expressions, Text& text) {
  std::visit(CallPrinter(call, kernel, expressions, text), call.instruction);
}

}  // namespace convjit::opencl
