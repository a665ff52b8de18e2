#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <numeric>
#include <thread>

#include "backend/cpu/harness.h"
#include "support/error.h"

namespace convjit::testing {
namespace {

// One page between two that fault.
class GuardedPage {
 public:
  GuardedPage()
      : memory_(static_cast<char*>(mmap(nullptr, 3 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    mprotect(data(), size, PROT_READ | PROT_WRITE);
  }
  GuardedPage(const GuardedPage&) = delete;
  ~GuardedPage() { munmap(memory_, 3 * size); }
  char* data() const { return memory_ + size; }

  const int64_t size = sysconf(_SC_PAGESIZE);

 private:
  char* memory_;
};

Expr load_index(Builder& b, int pointer, int position) {
  return b.let("given", cast(Scalar::Index, b.load("word", {Scalar::S32}, {pointer, 4 * position})));
}

// The active lanes touch first the start, then the end, of a guarded page.
void check_masked_copy(const Launch& launch, ValueType type, int predicate, int first, int end) {
  SCOPED_TRACE(format("{}: predicate {}, lanes [{}, {})", to_string(type), predicate, first, end));
  const int64_t size = bytes(type.scalar);
  const int low = std::clamp(first, 0, type.lanes);
  const int high = predicate != 0 ? std::clamp(end, low, type.lanes) : low;
  static const GuardedPage from;
  static const GuardedPage to;
  std::iota(from.data(), from.data() + from.size, 1);
  for (const int64_t start : {-low * size, from.size - high * size}) {
    const int64_t loaded = to.size / 2;
    std::vector<char> expected(to.size, -1);
    std::fill_n(&expected[loaded], type.lanes * size, 0);
    for (int64_t i = low * size; i < high * size; ++i)
      expected[start + i] = expected[loaded + i] = from.data()[start + i];
    std::memset(to.data(), -1, to.size);
    const int given[] = {predicate, first, end, static_cast<int>(start), static_cast<int>(loaded)};
    run(launch, to.data(), from.data(), given);
    ASSERT_EQ(std::vector(to.data(), to.data() + to.size), expected);
  }
}

// Bounds that are not given are read at run time.
Kernel masked_copy(ValueType type, const Expr& first = {}, const Expr& end = {}) {
  return make_kernel(1, [&](Builder& b, const Expr&) {
    const Mask mask{0 < load_index(b, 2, 0), first.defined() ? first : load_index(b, 2, 1),
                    end.defined() ? end : load_index(b, 2, 2)};
    const Expr start = load_index(b, 2, 3);
    const Expr x = b.load("x", type, {1, start}, mask);
    b.store(x, {0, start}, mask);
    b.store(x, {0, load_index(b, 2, 4)});
  });
}

class Masks : public ::testing::TestWithParam<Scalar> {};

TEST_P(Masks, InactiveLanesTouchNoMemory) {
  for (const int lanes : {1, 5, 16}) {
    const ValueType type{GetParam(), lanes};
    on_every_target(masked_copy(type), [&](const Launch& launch) {
      for (const int first : {-300, 0, 1, lanes - 1, lanes + 256}) {
        for (const int end : {-256, 0, 1, 3, lanes, lanes + 300}) {
          for (const int predicate : {0, 1}) check_masked_copy(launch, type, predicate, first, end);
        }
      }
    });
  }
  for (const auto& bounds : {std::pair{0, 3}, {2, 3}, {1, 9}, {0, 8}, {5, 2}}) {
    const ValueType type{GetParam(), 8};
    on_every_target(masked_copy(type, bounds.first, bounds.second), [&](const Launch& launch) {
      for (const int predicate : {0, 1})
        check_masked_copy(launch, type, predicate, bounds.first, bounds.second);
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Of, Masks, ::testing::Values(Scalar::F64, Scalar::F32, Scalar::BF16, Scalar::U8),
                         [](const auto& tested) { return std::string(name(tested.param)); });

TEST(Statements, LoopsAndBranchesCarryVariables) {
  const Kernel kernel = make_kernel(12, [](Builder& b, const Expr& block) {
    const Expr even = index_variable("even", {}, 1, Variability::Mutable);
    const Expr odd = index_variable("odd", {}, 1, Variability::Mutable);
    b.add({Let{even, 1}});
    b.add({Let{odd, 2}});
    b.loop(
        "i", 2, block,
        [&](const Expr& i) {
          const Expr before = b.let("before", even);
          b.when(
              equal(i % 2, 0),
              [&] { b.loop("j", 0, i, [&](const Expr& j) { b.assign(even, even + j + odd); }); },
              [&] { b.assign(odd, odd * 3); });
          b.assign(odd, odd + before);
        },
        3);
    b.store(cast(Scalar::S32, even * 1000 + odd), {0, block * 4});
  });
  std::vector<int> expected;
  for (int block = 0; block < 12; ++block) {
    int even = 1;
    int odd = 2;
    for (int i = 2; i < block; i += 3) {
      const int before = even;
      for (int j = 0; i % 2 == 0 && j < i; ++j) even += j + odd;
      odd = odd * (i % 2 == 0 ? 1 : 3) + before;
    }
    expected.push_back(even * 1000 + odd);
  }
  on_every_target(kernel, [&](const Launch& launch) {
    std::vector<int> out(12);
    run(launch, out.data());
    EXPECT_EQ(out, expected);
  });
}

TEST(Statements, AtomicAddsLoseNothing) {
  constexpr int kBlocks = 100000;
  const Kernel kernel = make_kernel(kBlocks, [](Builder& b, const Expr& block) {
    b.add({Store{constant({Scalar::F32, 4}, 1), {0, 0}, {.first = 1, .end = 3}, true}});
    b.add({Store{constant({Scalar::F64}, 2), {0, 16}, {}, true}});
    b.add({Store{constant({Scalar::S32}, 3), {0, 24}, {.predicate = equal(block % 2, 0)}, true}});
  });
  on_every_target(kernel, [&](const Launch& launch) {
    struct {
      float floats[4];
      double wide;
      int integer;
    } out{};
    run(launch, &out);
    EXPECT_EQ(std::vector(out.floats, out.floats + 4), (std::vector<float>{0, kBlocks, kBlocks, 0}));
    EXPECT_EQ(out.wide, 2 * kBlocks);
    EXPECT_EQ(out.integer, 3 * kBlocks / 2);
  });
}

// out[6][16] = a[6][depth] * b[depth][16], where the rows of `a` from `rows` on are masked off.
Kernel multiply_kernel(int rows) {
  constexpr int kDepth = 64;
  const Expr row_count = index_variable("rows", {0, 6});
  Kernel kernel = make_kernel(1, [&](Builder& b, const Expr&) {
    const ValueType vector{Scalar::F32, 8};
    std::vector<Expr> sums(12);
    for (Expr& sum : sums) sum = b.mutable_variable("sum", constant(vector, 0));
    b.loop("k", 0, kDepth, [&](const Expr& k) {
      const Expr right[] = {b.load("b", vector, {2, k * 64}), b.load("b", vector, {2, k * 64 + 32})};
      for (int row = 0; row < 6; ++row) {
        const Expr left =
            b.load("a", {Scalar::F32}, {1, (k + row * kDepth) * 4}, {.predicate = row < row_count});
        for (int i = 0; i < 2; ++i)
          b.assign(sums[2 * row + i], fma(broadcast(left, 8), right[i], sums[2 * row + i]));
      }
    });
    for (int i = 0; i < 12; ++i) b.store(sums[i], {0, i * 32});
  });
  kernel.parameters = {{row_count, rows}};
  return kernel;
}

TEST(Statements, MaskedRowsOfAProductAreZero) {
  on_every_target(multiply_kernel(4), [](const Launch& launch) {
    const GuardedPage page;
    float* a = reinterpret_cast<float*>(page.data() + page.size) - 4 * 64;
    std::iota(a, a + 4 * 64, 0);
    std::vector<float> b(64 * 16);
    for (size_t i = 0; i < b.size(); ++i) b[i] = static_cast<float>(i % 7);
    std::vector<float> expected(6 * 16);
    for (int i = 0; i < 4 * 16; ++i) {
      for (int k = 0; k < 64; ++k) expected[i] += a[i / 16 * 64 + k] * b[k * 16 + i % 16];
    }
    std::vector<float> out(6 * 16, -1);
    run(launch, out.data(), a, b.data());
    EXPECT_EQ(out, expected);
  });
}

TEST(Statements, PredicatesAddNothingToTheInnerLoop) {
  const std::string text = assembly(multiply_kernel(4), "avx2");
  const size_t start =
      text.find("Inner Loop Header") != text.npos ? text.find("Inner Loop Header") : text.find(".LBB0_1:");
  const std::string loop = text.substr(start, text.find("\tj", start) - start);
  const auto count = [&](std::string_view word) {
    return std::ranges::count_if(split(loop, '\n'),
                                 [&](std::string_view line) { return line.find(word) != line.npos; });
  };
  EXPECT_EQ(count("vfmadd231ps"), 12) << loop;
  EXPECT_EQ(count("vbroadcastss"), 6) << loop;
  EXPECT_EQ(count("\tv"), 12 + 6 + 2) << loop;
  EXPECT_EQ(count("cmov") + count("rsp"), 0) << loop;
}

// Each block fills all its shared memory with its number, then sums it.
Kernel scratch_kernel(int64_t blocks) {
  constexpr int kBytes = 256 * 1024;
  Kernel kernel = make_kernel(blocks, [](Builder& b, const Expr& block) {
    const Expr total = b.mutable_variable("total", constant({Scalar::S32}, 0));
    b.loop(
        "i", 0, kBytes, [&](const Expr& i) { b.store(cast(Scalar::S32, block), {.offset = i}); }, 4);
    b.loop(
        "i", 0, kBytes,
        [&](const Expr& i) { b.assign(total, total + b.load("x", {Scalar::S32}, {.offset = i})); }, 4);
    b.store(total >> constant({Scalar::S32}, 16), {0, block * 4});
  });
  kernel.shared_bytes = kBytes;
  return kernel;
}

bool numbers_its_blocks(const Launch& launch, int blocks, const Queue& queue = {}) {
  std::vector<int> out(blocks + 1, -1);
  std::vector<int> expected = out;
  std::iota(expected.begin(), expected.end() - 1, 0);
  run(launch, out.data(), nullptr, nullptr, queue);
  return out == expected;
}

TEST(Launches, RunEveryBlockOnce) {
  const auto backend = make_cpu_backend();
  for (const int blocks : {0, 1, 2, 37}) {
    EXPECT_TRUE(numbers_its_blocks(*compile_and_bind(*backend, scratch_kernel(blocks)), blocks)) << blocks;
  }
}

TEST(Launches, ManyThreadsCompileAndRunAtOnce) {
  const auto backend = make_cpu_backend();
  const auto shared = compile_and_bind(*backend, scratch_kernel(50));
  std::vector<std::jthread> threads(12);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      EXPECT_TRUE(numbers_its_blocks(*compile_and_bind(*backend, scratch_kernel(9)), 9));
      EXPECT_TRUE(numbers_its_blocks(*shared, 50));
    });
  }
}

TEST(Launches, UseTheCallersPool) {
  const auto backend = make_cpu_backend();
  if (backend->target().units == 1) GTEST_SKIP() << "one thread needs no pool";
  int64_t tasks = 0;
  const auto parallel_for = [](void* pool, int64_t count, Queue::Task task, void* closure) {
    *static_cast<int64_t*>(pool) += count;
    std::vector<std::jthread> threads;
    for (int64_t i = 0; i < count; ++i) threads.emplace_back(task, closure, i);
  };
  EXPECT_TRUE(numbers_its_blocks(*compile_and_bind(*backend, scratch_kernel(37)), 37,
                                 {.parallel_for = parallel_for, .pool = &tasks}));
  EXPECT_EQ(tasks, std::min(37, backend->target().units));
}

TEST(Launches, WorkAfterAFork) {
  const auto launch = compile_and_bind(*make_cpu_backend(), scratch_kernel(8));
  ASSERT_TRUE(numbers_its_blocks(*launch, 8));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(numbers_its_blocks(*launch, 8) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

std::string failure(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "no failure";
}

TEST(Failures, NameTheirCause) {
  const auto backend = make_cpu_backend();
  const std::string foreign = backend->target().name == "neon" ? "avx2" : "neon";
  const auto has = [](const std::string& text, const std::string& part) {
    return text.find(part) != text.npos;
  };
  EXPECT_PRED2(has, failure([&] { make_cpu_backend(foreign); }), "cannot run " + foreign);
  EXPECT_PRED2(has, failure([&] { make_cpu_backend("sm_80"); }), "sm_80 is not a CPU target");
  EXPECT_PRED2(has, failure([&] { backend->compile("nonsense"); }), "failed to parse");
  EXPECT_PRED2(has, failure([&] { backend->load({.bytes = "nonsense"}, {}); }), "failed to load");
}

TEST(Failures, AMissingLibraryIsNamed) {
  // A fresh process, which has not loaded LLVM.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto report = [] {
    setenv("CONVJIT_LLVM", "libabsent.so", 1);
    std::fputs(failure([] { make_cpu_backend()->compile(""); }).c_str(), stderr);
    _exit(0);
  };
  EXPECT_EXIT(report(), ::testing::ExitedWithCode(0), "CONVJIT_LLVM.*libabsent.so");
}

}  // namespace
}  // namespace convjit::testing
