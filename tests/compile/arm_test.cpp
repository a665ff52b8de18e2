// Runs neon's machine code under qemu-user, on any host. Each launch is a process of its own, which maps the
// memory that the test allocates from at the same address.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "backend/cpu/backend.h"
#include "backend/cpu/compiler.h"
#include "backend/cpu/entry.h"
#include "backend/cpu/loader.h"
#include "schemes/tiling_kinds.h"
#include "support/arithmetic.h"

namespace convjit {
namespace {

constexpr int64_t kArenaAddress = int64_t{1} << 37;
constexpr int64_t kArenaBytes = int64_t{1} << 30;
// The arena starts with the entry's arguments.
constexpr int64_t kPointersAt = 0;
constexpr int64_t kSizesAt = 4096;
constexpr int64_t kBlocksAt = 8192;
constexpr int64_t kZerosAt = 12288;
constexpr int64_t kScratchAt = kZerosAt + cpu::kZeroBytes;

// Maps standard input, calls the kernel for all blocks, and exits.
std::string start_routine() {
  const auto call = [](std::initializer_list<int64_t> arguments, std::string_view action) {
    std::string text;
    int number = 0;
    for (const int64_t value : arguments) text += format("ldr x{}, ={}\n", number++, value);
    return format("{}{}\n", text, action);
  };
  const int64_t base = kArenaAddress;
  return ".global _start\n_start:\n" +
         call({base, kArenaBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, 0, 0},
              "mov x8, 222\nsvc 0") +
         call({base + kPointersAt, base + kSizesAt, 0, base + kBlocksAt, base + kScratchAt, base + kZerosAt},
              format("ldr x3, [x3]\nbl {}", cpu::kEntryName)) +
         call({0}, "mov x8, 93\nsvc 0");
}

void shell(const std::string& command) {
  if (std::system(command.c_str()) != 0) fail_device("this failed: {}", command);
}

// A file in memory, which child processes can name.
struct MemoryFile final : Module {
  ~MemoryFile() override { close(descriptor); }
  std::string path() const { return format("/proc/self/fd/{}", descriptor); }
  void fill(std::string_view bytes) const {
    ensure(write(descriptor, bytes.data(), bytes.size()) == std::ssize(bytes), "a file can be written");
  }
  int descriptor = memfd_create("convjit", 0);
};

void assemble(const MemoryFile& text, const MemoryFile& object) {
  shell(format("clang --target=aarch64-linux-gnu -c -x assembler {} -o - > {}", text.path(), object.path()));
}

class EmulatedArm final : public Backend {
 public:
  EmulatedArm(Target target, std::string processor)
      : target_(std::move(target)), processor_(std::move(processor)) {
    ensure(ftruncate(arena_.descriptor, kArenaBytes) == 0 &&
               mmap(at(0), kArenaBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED_NOREPLACE,
                    arena_.descriptor, 0) == at(0),
           "the arena can be mapped");
    const MemoryFile text;
    text.fill(start_routine());
    assemble(text, start_);
  }
  ~EmulatedArm() override { munmap(at(0), kArenaBytes); }

  const Target& target() const override { return target_; }
  std::string chip() const override { return processor_; }
  std::string compiler() const override { return ""; }
  std::string print(const Kernel& kernel) const override { return print_llvm(kernel, target_); }
  Binary compile(const std::string& source) const override { return {.bytes = cpu::compile_llvm(source)}; }

  std::shared_ptr<const Module> load(const Binary& binary, const Kernel& /*kernel*/) const override {
    // The library's own linker lays the kernel out, and LLD only wraps that in a program.
    const cpu::Image image = cpu::link_image(binary.bytes);
    const MemoryFile bytes, text, object;
    bytes.fill(image.bytes);
    text.fill(format(".text\n.balign 4096\nimage:\n.incbin \"{0}\"\n.global {1}\n.set {1}, image + {2}\n",
                     bytes.path(), cpu::kEntryName, image.entry));
    assemble(text, object);
    auto program = std::make_shared<MemoryFile>();
    shell(format("ld.lld {} {} -o - > {}", start_.path(), object.path(), program->path()));
    return program;
  }

  std::unique_ptr<const Launch> bind(std::shared_ptr<const Module> module, const KernelCall& call,
                                     Cells cells) const override {
    auto launch = std::make_unique<Emulation>();
    launch->command = format("ulimit -c 0; qemu-aarch64 -cpu {} {} 0<> {}", processor_,
                             static_cast<const MemoryFile&>(*module).path(), arena_.path());
    launch->program = std::move(module);
    launch->call = call;
    launch->cells.assign(cells.begin(), cells.end());
    return launch;
  }

  std::shared_ptr<void> allocate(size_t bytes) const override {
    const int64_t offset = std::exchange(top_, top_ + round_up(static_cast<int64_t>(bytes), 256));
    ensure(top_ <= kArenaBytes, "the arena is large enough");
    return {at(offset), [](void*) {}};
  }
  void upload(void* device, const void* host, size_t bytes) const override { copy(device, host, bytes); }
  void download(void* host, const void* device, size_t bytes) const override { copy(host, device, bytes); }
  void copy(void* to, const void* from, size_t bytes) const override { std::memmove(to, from, bytes); }
  void synchronize(const Queue& /*queue*/) const override {}
  std::vector<double> time(const std::function<void(const Queue&)>&, int) const override {
    fail_device("an emulator's times say nothing");
  }

 private:
  static void* at(int64_t offset) {
    return reinterpret_cast<void*>(kArenaAddress + offset);  // NOLINT(performance-no-int-to-ptr)
  }

  struct Emulation final : Launch {
    void run(std::span<void* const> arguments, const Queue& /*queue*/) const override {
      auto* pointers = static_cast<char**>(at(kPointersAt));
      for (const KernelCall::Pointer& pointer : call.pointers)
        *pointers++ = static_cast<char*>(arguments[pointer.argument]) + cells[pointer.offset];
      auto* sizes = static_cast<int64_t*>(at(kSizesAt));
      for (const Cell parameter : call.parameters) *sizes++ = cells[parameter];
      *static_cast<int64_t*>(at(kBlocksAt)) = cells[call.blocks];
      if (cells[call.blocks] > 0) shell(command);
    }

    std::string command;
    std::shared_ptr<const Module> program;
    KernelCall call;
    std::vector<int64_t> cells;
  };

  Target target_;
  std::string processor_;
  MemoryFile arena_;
  MemoryFile start_;
  mutable int64_t top_ = kScratchAt + target_.shared_bytes;
};

class Arm : public testing::Test {
 protected:
  void SetUp() override {
    if (std::system("(command -v qemu-aarch64 && command -v clang && command -v ld.lld) >/dev/null") != 0)
      GTEST_SKIP() << "it needs qemu-aarch64, clang and ld.lld (Debian: qemu-user, clang and lld)";
  }

  // `dots` are beside the one that every CPU has.
  static void expect_right_on(const std::string& processor, std::vector<DotForm> dots, const char* cases) {
    Target target = find_target("neon");
    target.units = 3;
    target.dots = std::move(dots);
    target.dots.push_back(kShortPairs);
    expect_every_kind_right(KernelCache(std::make_shared<EmulatedArm>(target, processor)), target, cases);
  }
};

constexpr const char* kIntegers =
    "--dt=u8:s8:s32,s8:s8:s8,u8:u8:f32 mb1ic14oc21ih9kh3ph1 --dt=u8:s8:u8 g6ic24oc12iw20kw3pw1";

TEST_F(Arm, FloatsAreRight) {
  expect_right_on(
      "cortex-a53", {},
      "--dir=fwd_b,bwd_d,bwd_wb mb2ic11oc13ih7iw9kh3kw3sh2sw1ph1pw1 g6ic6oc6ih9kh3ph1 --dir=fwd_b "
      "--dt=f16,bf16 --attr-post-ops=gelu_erf --stag=nchw --dtag=nchw mb1ic5oc6ih9kh3ph1");
}

TEST_F(Arm, IntegersAreRightWithoutDotProducts) { expect_right_on("cortex-a53", {}, kIntegers); }

TEST_F(Arm, IntegersAreRightWithSdotAndUdot) {
  expect_right_on("neoverse-n1", {{Scalar::S8, Scalar::S8}, {Scalar::U8, Scalar::U8}}, kIntegers);
}

TEST_F(Arm, IntegersAreRightWithUsdot) { expect_right_on("max", {{Scalar::U8, Scalar::S8}}, kIntegers); }

TEST_F(Arm, AnInstructionThatTheProcessorLacksIsNoticed) {
  EXPECT_THROW(expect_right_on("cortex-a53", {{Scalar::S8, Scalar::S8}}, "--dt=s8:s8:s32 mb1ic16oc16ih8kh1"),
               Error);
}

}  // namespace
}  // namespace convjit
