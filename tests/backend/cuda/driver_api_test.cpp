// Compares the declarations of the driver's interface with the toolkit's.
#include "backend/cuda/driver_api.h"

#include <gtest/gtest.h>

#include <string>
#include <type_traits>

#if __has_include(<cuda.h>)
#include <cuda.h>
#elif __has_include("/usr/local/cuda/include/cuda.h")
#include "/usr/local/cuda/include/cuda.h"
#endif

namespace convjit::cuda::api {
namespace {

#if defined(CUDA_VERSION) && CUDA_VERSION >= 12000

// A toolkit's type as we spell it.
template <class T>
struct Ours {
  using Type = std::conditional_t<std::is_enum_v<T>, int, T>;
};
template <class T>
struct Ours<const T> {
  using Type = const typename Ours<T>::Type;
};
template <class T>
struct Ours<T*> {
  using Type = std::conditional_t<std::is_class_v<T>, Handle, typename Ours<T>::Type*>;
};
template <>
struct Ours<CUtensorMap*> {
  using Type = EncodedMap*;
};
template <>
struct Ours<const CUlaunchConfig*> {
  using Type = const LaunchConfig*;
};
template <class Result, class... Parameters>
struct Ours<Result(Parameters...)> {
  using Type = typename Ours<Result>::Type(typename Ours<Parameters>::Type...);
};

#define CONVJIT_EXPANDED(name) #name

TEST(DriverApi, FunctionsMatch) {
  // CUDA 13 names a second cuEventElapsedTime, which older drivers lack.
#undef cuEventElapsedTime
#define CONVJIT_NAME(name, suffix, ...) EXPECT_EQ(std::string(#name suffix), CONVJIT_EXPANDED(name));
  CONVJIT_CUDA_FUNCTIONS(CONVJIT_NAME)
#if CUDA_VERSION >= 13000
#define cuEventElapsedTime cuEventElapsedTime_v2
#endif
#define CONVJIT_TYPE(name, suffix, ...) \
  EXPECT_TRUE((std::is_same_v<Ours<decltype(name)>::Type, Status(__VA_ARGS__)>)) << #name;
  CONVJIT_CUDA_FUNCTIONS(CONVJIT_TYPE)
}

TEST(DriverApi, ConstantsMatch) {
#define CONVJIT_VALUE(name, official, value) EXPECT_EQ(name, static_cast<int>(official));
  CONVJIT_CUDA_CONSTANTS(CONVJIT_VALUE)
}

TEST(DriverApi, StructuresMatch) {
  EXPECT_EQ(sizeof(EncodedMap), sizeof(CUtensorMap));
  EXPECT_GE(alignof(EncodedMap), alignof(CUtensorMap));
  EXPECT_EQ(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
  EXPECT_EQ(offsetof(LaunchAttribute, value),
            offsetof(CUlaunchAttribute, value.programmaticStreamSerializationAllowed));
  EXPECT_EQ(sizeof(LaunchConfig), sizeof(CUlaunchConfig));
  EXPECT_EQ(offsetof(LaunchConfig, block), offsetof(CUlaunchConfig, blockDimX));
  EXPECT_EQ(offsetof(LaunchConfig, shared_bytes), offsetof(CUlaunchConfig, sharedMemBytes));
  EXPECT_EQ(offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream));
  EXPECT_EQ(offsetof(LaunchConfig, attributes), offsetof(CUlaunchConfig, attrs));
  EXPECT_EQ(offsetof(LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs));
}

#else

TEST(DriverApi, Matches) { GTEST_SKIP() << "no cuda.h of CUDA 12 or newer is installed"; }

#endif

}  // namespace
}  // namespace convjit::cuda::api
