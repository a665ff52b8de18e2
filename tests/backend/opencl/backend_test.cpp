// The printer against the simulator, and the back end's own rules.
#include <gmock/gmock.h>

#include "backend/bind.h"
#include "backend/cuda/on_device.h"
#include "backend/opencl/device.h"
#include "backend/opencl/loader.h"
#include "support/shared_library.h"

#if __has_include(<CL/cl_ext.h>)
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_ext.h>
#endif

namespace convjit::opencl_test {
namespace {

using namespace cuda_test;
using namespace opencl;
using testing::HasSubstr;
using testing::ThrowsMessage;

class OpenClSamples : public OnOpenCl, public testing::WithParamInterface<Recipe> {};

TEST_P(OpenClSamples, RunLikeTheSimulator) {
  Sample sample = optimised(GetParam().make());
  OnGpu device(*device_, sample);
  device.run();
  ASSERT_EQ(sample.run(), "");
  expect_results(sample, device.results());
}

// The recipes that differ only in their CUDA target print the same text here.
std::vector<Recipe> distinct_recipes() {
  std::vector<Recipe> recipes = value_recipes();
  std::erase_if(recipes, [](const Recipe& recipe) { return recipe.name.ends_with("sm_90a"); });
  return recipes;
}

INSTANTIATE_TEST_SUITE_P(Values, OpenClSamples, testing::ValuesIn(distinct_recipes()),
                         [](const auto& info) { return info.param.name; });

TEST_F(OnOpenCl, ErrorsCarryTheBuildLog) {
  EXPECT_THAT([&] { device_->compile("kernel void f() { unheard_of = 1; }"); },
              ThrowsMessage<Error>(HasSubstr("unheard_of")));
  EXPECT_THROW(device_->load({"no binary"}, {}), Error);
  EXPECT_THAT([] { make_backend(1000); }, ThrowsMessage<Error>(HasSubstr("opencl:1000")));
  EXPECT_THAT([] { make_backend(0, "avx2"); }, ThrowsMessage<Error>(HasSubstr("does not run on")));
}

// Adds one to four numbers.
std::unique_ptr<const Launch> increment(const Backend& device) {
  Sample s(4, 0, 1, "opencl");
  const Address own{s.output(Scalar::F32, 4), s.thread * 4};
  s.store(s.load("x", sim_test::kF32, own) + sim_test::f32(1), own);
  const Kernel kernel = optimise(s.finish());
  return compile_and_bind(device, kernel);
}

TEST_F(OnOpenCl, AddressesOutsideItsBuffersAreRefused) {
  float host[8] = {};
  const std::shared_ptr<void> memory = device_->allocate(sizeof(host));
  auto* start = static_cast<float*>(memory.get());
  const auto launch = increment(*device_);
  const auto run = [&](void* address) { launch->run({&address, 1}, {}); };
  device_->upload(start, host, sizeof(host));
  run(start + 4);
  EXPECT_THAT([&] { run(start + 5); }, ThrowsMessage<Error>(HasSubstr("has 12 left")));
  EXPECT_THAT([&] { run(host); }, ThrowsMessage<Error>(HasSubstr("not in this OpenCL device's memory")));
  EXPECT_THROW(device_->upload(start + 1, host, sizeof(host)), Error);
  device_->download(host, start, sizeof(host));
  EXPECT_THAT(host, testing::ElementsAre(0, 0, 0, 0, 1, 1, 1, 1));
}

TEST_F(OnOpenCl, TimesOnlyTheKernels) {
  const std::shared_ptr<void> memory = device_->allocate(16);
  const auto launch = increment(*device_);
  const auto run = [&](const Queue& queue) { launch->run(std::array{memory.get()}, queue); };
  EXPECT_THAT(device_->time(run, 2), testing::ElementsAre(testing::Gt(0), testing::Gt(0)));
  EXPECT_THAT(device_->time([](const Queue& /*queue*/) {}, 1), testing::ElementsAre(0));
}

TEST_F(OnOpenCl, WorksInTheCallersContext) {
  const DeviceInfo info = list_devices()->front();
  const api::Handle context =
      create("create", cl().clCreateContext, nullptr, 1U, &info.handle, nullptr, nullptr);
  const api::Handle queue = create("create", cl().clCreateCommandQueue, context, info.handle, 0U);
  const Owned buffer = own(create("create", cl().clCreateBuffer, context, api::kReadWrite, 16U, nullptr),
                           cl().clReleaseMemObject);
  float host[4] = {1, 2, 3, 4};
  check(cl().clEnqueueWriteBuffer(queue, buffer.get(), 1, 0, 16, host, 0, nullptr, nullptr), "write");

  const std::shared_ptr<const Backend> adopted = adopt_queue(queue);
  const std::shared_ptr<void> address = adopt_buffer(*adopted, buffer.get());
  const auto launch = increment(*adopted);
  launch->run(std::array{address.get()}, {.stream = queue});
  check(cl().clEnqueueReadBuffer(queue, buffer.get(), 1, 0, 16, host, 0, nullptr, nullptr), "read");
  EXPECT_THAT(host, testing::ElementsAre(2, 3, 4, 5));

  EXPECT_THAT([&] { adopt_buffer(*device_, buffer.get()); }, ThrowsMessage<Error>(HasSubstr("context")));
  EXPECT_THROW(adopt_queue(nullptr), Error);
  const api::Handle unordered =
      create("create", cl().clCreateCommandQueue, context, info.handle, api::kOutOfOrder);
  EXPECT_THAT([&] { adopt_queue(unordered); }, ThrowsMessage<Error>(HasSubstr("out of order")));

  if (!info.shared_virtual_memory) return;
  const std::string loader[] = {"libOpenCL.so.1"};
  void* (*allocate)(api::Handle, api::Flags, size_t, uint32_t) = nullptr;
  api::Status (*copy)(api::Handle, uint32_t, void*, const void*, size_t, uint32_t, const void*, void*) =
      nullptr;
  SharedLibrary::open(loader)->bind(allocate, "clSVMAlloc");
  SharedLibrary::open(loader)->bind(copy, "clEnqueueSVMMemcpy");
  void* const pointer = allocate(context, api::kReadWrite, 16, 0);
  check(copy(queue, 1, pointer, host, 16, 0, nullptr, nullptr), "write");
  launch->run(std::array{pointer}, {});
  check(copy(queue, 1, host, pointer, 16, 0, nullptr, nullptr), "read");
  EXPECT_THAT(host, testing::ElementsAre(3, 4, 5, 6));
}

TEST(OpenClTargets, FollowFromTheExtensions) {
  DeviceInfo gpu{.chip = "GPU", .is_gpu = true, .units = 512, .max_threads = 1024, .local_bytes = 32 << 10};
  EXPECT_EQ(target_for(gpu, "").name, "opencl");
  EXPECT_LE(target_for(gpu, "").shared_bytes, gpu.local_bytes);
  EXPECT_THROW(target_for(gpu, "xe-lp"), Error);
  gpu.extensions = "cl_intel_subgroups cl_intel_subgroups_short";
  gpu.smallest_sub_group = 8;
  EXPECT_EQ(target_for(gpu, "").name, "xe-lp");
  EXPECT_FALSE(target_for(gpu, "").block_messages);
  gpu.extensions += " cl_intel_subgroup_local_block_io cl_intel_subgroup_matrix_multiply_accumulate";
  EXPECT_EQ(target_for(gpu, "").name, "xe-hpg");
  EXPECT_EQ(target_for(gpu, "").units, 32);
  EXPECT_TRUE(target_for(gpu, "").block_messages && target_for(gpu, "").find(MatrixOpcode::Dpas));
  EXPECT_FALSE(target_for(gpu, "").find(MatrixOpcode::Dpasw) || target_for(gpu, "").split_barriers);
  gpu.extensions += " cl_intel_subgroup_split_matrix_multiply_accumulate cl_intel_split_work_group_barrier";
  EXPECT_TRUE(target_for(gpu, "").find(MatrixOpcode::Dpasw) && target_for(gpu, "").split_barriers);
  gpu.smallest_sub_group = 16;
  EXPECT_EQ(target_for(gpu, "").name, "xe-hpc");
  EXPECT_FALSE(target_for(gpu, "").rectangle_messages || target_for(gpu, "").matrices.at(0).tf32);
  gpu.extensions += " cl_intel_subgroup_2d_block_io";
  gpu.generation = 20;
  EXPECT_EQ(target_for(gpu, "").name, "xe2");
  EXPECT_TRUE(target_for(gpu, "").rectangle_messages);
  gpu.generation = 30;
  EXPECT_EQ(target_for(gpu, "").name, "xe3");
  EXPECT_FALSE(target_for(gpu, "").float_atomics || target_for(gpu, "").bf16_rounding);
  const double discrete = target_for(gpu, "xe2").memory_bytes_per_us;
  gpu.is_integrated = true;
  gpu.megahertz = 1950;
  EXPECT_LT(target_for(gpu, "xe2").memory_bytes_per_us, discrete / 2);
  EXPECT_EQ(target_for(gpu, "xe2").cycles_per_us, 1950);
  gpu.is_gpu = false;
  EXPECT_EQ(target_for(gpu, "").name, "opencl");
}

#ifdef CL_TARGET_OPENCL_VERSION

// An official type as we spell it.
template <class T>
struct Spelled : std::type_identity<T> {};
template <class T>
struct Spelled<const T> : std::add_const<typename Spelled<T>::type> {};
template <class T>
struct Spelled<T*> : std::conditional<std::is_class_v<T>, api::Handle, typename Spelled<T>::type*> {};
template <class R, class... P>
struct Spelled<R(P...)> : std::type_identity<typename Spelled<R>::type(typename Spelled<P>::type...)> {};

TEST(OpenClApi, MatchesTheOfficialHeaders) {
#define CONVJIT_TYPE(result, name, ...) \
  EXPECT_TRUE((std::is_same_v<Spelled<decltype(&::name)>::type, decltype(api::Loader::name)>)) << #name;
  CONVJIT_OPENCL_FUNCTIONS(CONVJIT_TYPE)
  CONVJIT_OPENCL_LATER_FUNCTIONS(CONVJIT_TYPE)
#define CONVJIT_VALUE(name, official, value) EXPECT_EQ(api::name, int64_t{official});
  CONVJIT_OPENCL_CONSTANTS(CONVJIT_VALUE)
#define CONVJIT_FAILURE(official, value) EXPECT_EQ(describe(official), #official);
  CONVJIT_OPENCL_FAILURES(CONVJIT_FAILURE)
}

#else

TEST(OpenClApi, MatchesTheOfficialHeaders) { GTEST_SKIP() << "no CL/cl_ext.h is installed"; }

#endif

}  // namespace
}  // namespace convjit::opencl_test
