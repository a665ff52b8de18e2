// The text of formulas, their limits, and the sizes of their terms.
#include <gmock/gmock.h>

#include "formula/text.h"
#include "support/error.h"

namespace convjit::formula {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string refusal(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.kind() == Error::Kind::Input ? error.what() : "an internal error";
  }
  return "accepted";
}

std::string refusal(const std::string& text) {
  return refusal([&] { parse(text); });
}

std::string repeated(const std::string& text, int count) { return join(std::vector(count, text), ""); }

TEST(FormulaText, IsPrintedInOneFormThatReadsBackTheSame) {
  const std::pair<const char*, const char*> texts[] = {
      {" silu( x * t0 + t1 ) ", "silu(x*t0+t1)"},
      {"(x + 1) * (2 - t0) / -3e-2", "(x+1)*(2-t0)/-0.03"},
      {"x - (t0 - t1) - (t0 * t1)", "x-(t0-t1)-t0*t1"},
      {"x / (t0 * t1) * -(x + t0)", "x/(t0*t1)*-(x+t0)"},
      {"where(x >= 1, x > t0, (x == 2) != t0)", "where(1<=x,t0<x,(x==2)!=t0)"},
      {"unused = exp(x);\n y = x + t0; y, sum(square(y), 3, 2)", "v0=x+t0;v0,sum(square(v0),2,3)"},
      {"x * 2, var(x * 2, 1, 2, groups = 4)", "v0=x*2;v0,var(v0,1,2,groups=4)"},
      {"pow(bf16(x), -0.5) + minimum(--x, inf) * -0", "pow(bf16(x),-0.5)+minimum(--x,inf)*-0"},
      {"", ""}};
  for (const auto& [given, printed] : texts) {
    EXPECT_EQ(to_string(parse(given)), printed);
    EXPECT_EQ(parse(printed), parse(given)) << given;
  }
}

TEST(FormulaText, EqualNumbersDoNotChangeTheGraph) {
  EXPECT_EQ(without_numbers(parse("x * 2 + 2")), without_numbers(parse("x * 3 + -0.5")));
  EXPECT_NE(without_numbers(parse("pow(x, 2)")), without_numbers(parse("pow(x, 3)")));
}

TEST(FormulaText, NamesWhatIsWrong) {
  const std::pair<const char*, const char*> mistakes[] = {
      {"sillu(x)", "no function 'sillu'; did you mean 'silu'?"},
      {"x +", "expected a value at its end"},
      {"(x", "expected ')' at its end"},
      {"x t0", "before 't0'"},
      {"x < 1 < 2", "before '< 2'"},
      {"x ** 2", "expected a value before '* 2'"},
      {"y", "'y' is not x"},
      {"x = 1; x", "'x' cannot be assigned to"},
      {"1.2.3", "'1.2.3' is not a number"},
      {"where(x, 1)", "where takes 3 values"},
      {"pow(x, t0)", "must be a finite number"},
      {"sum(x)", "needs its axes"},
      {"sum(x, 2, 2)", "different numbers"},
      {"mean(x, 1, groups=0)", "positive"},
      {"t16", "the limit is 16 tensors"},
      {"x × 2", "before '× 2'"}};
  for (const auto& [text, message] : mistakes) EXPECT_THAT(refusal(text), HasSubstr(message)) << text;
}

TEST(FormulaText, RefusesWhatIsPastItsLimits) {
  const auto nested = [](int depth) { return repeated("abs(", depth) + "x" + repeated(")", depth); };
  EXPECT_EQ(to_string(parse(nested(kMaxTerms - 1))), nested(kMaxTerms - 1));
  EXPECT_THAT(refusal(nested(kMaxTerms)), HasSubstr("limit of 256"));
  EXPECT_THAT(refusal("x" + repeated("+1", 200)), HasSubstr("limit of 256"));
  EXPECT_THAT(refusal(repeated("(", 10000)), HasSubstr("nests deeper"));
  EXPECT_THAT(refusal(repeated("x+", 10000)), HasSubstr("the limit is 16384"));
  EXPECT_THAT(refusal(repeated("sum(", 9) + "x" + repeated(",2)", 9)), HasSubstr("9 reductions"));
}

Sizes value_sizes(const std::string& text, const std::vector<Sizes>& tensors = {}) {
  const Graph graph = parse(text);
  return term_sizes(graph, {2, 12, 5}, tensors)[graph.values[0]];
}

TEST(FormulaSizes, FollowFromBroadcastingAndReductions) {
  EXPECT_THAT(value_sizes("x * t0", {{1, 4, 1}}), ElementsAre(2, 12, 5));
  EXPECT_THAT(value_sizes("sum(x, 0, 2)"), ElementsAre(1, 12, 1));
  EXPECT_THAT(value_sizes("rsqrt(var(x, 1, 2, groups=3) + 1e-5)"), ElementsAre(2, 3, 1));
  EXPECT_THAT(value_sizes("mean(x, 1, 2, groups=3) * t0", {{1, 6, 1}}), ElementsAre(2, 6, 1));
}

TEST(FormulaSizes, NameWhatDoesNotFit) {
  const auto message = [](const std::string& text, const std::vector<Sizes>& tensors = {}) {
    return refusal([&] { value_sizes(text, tensors); });
  };
  EXPECT_THAT(message("x * t0", {{1, 5, 1}}),
              HasSubstr("t0 has sizes 1x5x1, which do not broadcast to 2x12x5"));
  EXPECT_THAT(message("x * t1", {{1, 1, 1}}), HasSubstr("uses t1, but has 1 tensors"));
  EXPECT_THAT(message("t0 * t1", {{1, 4, 1}, {1, 6, 1}}), HasSubstr("4 and 6 groups"));
  EXPECT_THAT(message("sum(x, 3)"), HasSubstr("an axis past the 3"));
  EXPECT_THAT(message("sum(x, 1, groups=5)"), HasSubstr("divide its 12 channels"));
  EXPECT_THAT(message("sum(x, 2, groups=3)"), HasSubstr("along axis 1"));
}

}  // namespace
}  // namespace convjit::formula
