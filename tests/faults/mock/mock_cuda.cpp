#include "faults/mock/mock_cuda.h"

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <sstream>

#include "backend/cuda/driver_api.h"

namespace convjit::cuda::api {

#define CONVJIT_EXPORT(name, suffix, ...) extern "C" Status name(__VA_ARGS__) __asm__(#name suffix);
CONVJIT_CUDA_FUNCTIONS(CONVJIT_EXPORT)

namespace {

constexpr Status kInvalidValue = 1, kEnded = 4, kNoContext = 201, kNotFound = 500, kRuinsCapture = 900;
constexpr int kCompilationFailure = 3;

struct Library {
  std::string ptx;
  std::map<int, int> shared_limit;  // by device
};

struct Compilation {
  std::string ptx, binary, errors;
};

struct State {
  std::recursive_mutex mutex;
  mock::Record record;
  std::map<Address, size_t> blocks;
  bool started = false, ended = false;
};

State& state() {
  static State* const instance = new State;
  return *instance;
}

// A context is the address of its device's number.
int context_devices[] = {0, 1, 2, 3};
thread_local int* contexts[8];
thread_local int context_count = 0;
thread_local int capture_mode = 0;

std::string setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

int version() { return std::stoi(setting("MOCK_CUDA_VERSION", "13000")); }

std::vector<int> chips() {
  std::istringstream list(setting("MOCK_CUDA_CHIPS", "90"));
  std::vector<int> capabilities;
  for (std::string item; std::getline(list, item, ',');) capabilities.push_back(std::stoi(item));
  return capabilities;
}

int shared_kibibytes(int chip) { return chip == 80 ? 163 : chip == 90 || chip == 100 ? 227 : 99; }
int current_device() { return *contexts[context_count - 1]; }

double number_after(const std::string& text, const std::string& words, size_t from = 0) {
  return std::stod(text.substr(text.find(words, from) + words.size(), 16));
}

// CUDA 12.N knows PTX 8.N, as far as these tests go.
bool knows_version_of(const std::string& ptx) {
  return version() >= 13000 || number_after(ptx, ".version ") < 8.05 + version() % 1000 / 100.0;
}

Status planted(const std::string& function) {
  const std::string fault = setting("MOCK_CUDA_FAIL", "");
  return fault.starts_with(function + "=") ? std::stoi(fault.substr(function.size() + 1)) : kSuccess;
}

enum Needs { kDriver, kContext, kNoCapture };

Status refusal(const char* function, Needs needs) {
  if (state().ended) return kEnded;
  if (!state().started) return kNotInitialized;
  if (needs >= kContext && context_count == 0) return kNoContext;
  if (needs == kNoCapture && state().record.capturing && capture_mode != kCaptureRelaxed)
    return kRuinsCapture;
  return planted(function);
}

#define CONVJIT_ENTER(needs)                 \
  const std::lock_guard lock(state().mutex); \
  if (const Status status = refusal(__func__, needs)) return status

// A function that needs a context, and whose work is one expression.
#define CONVJIT_SIMPLE(name, parameters, work) \
  Status name parameters {                     \
    CONVJIT_ENTER(kContext);                   \
    work;                                      \
    return kSuccess;                           \
  }

void open_handle(Handle* handle) {
  *handle = &state();
  ++state().record.other_handles;
}

void* host(Address address) { return reinterpret_cast<void*>(address); }

Status encode(EncodedMap* map, uint32_t rank, const uint64_t* strides, const uint32_t* box,
              uint32_t box_rank) {
  if (reinterpret_cast<uintptr_t>(map) % 64 != 0 || rank > 5) return kInvalidValue;
  for (uint32_t i = 0; i + 1 < rank; ++i) {
    if (strides[i] % 16 != 0) return kInvalidValue;
  }
  for (uint32_t i = 0; i < box_rank; ++i) {
    if (box[i] == 0 || box[i] > 256) return kInvalidValue;
  }
  *map = {};
  return kSuccess;
}

// Reads each argument at the size that the PTX declares.
std::vector<uintptr_t> addresses_in(const std::string& ptx, void** arguments) {
  std::vector<uintptr_t> addresses;
  const std::string declaration = ".param .align";
  for (size_t at = ptx.find(declaration); at != std::string::npos; at = ptx.find(declaration, at + 1)) {
    const auto bytes = static_cast<size_t>(number_after(ptx, "[", at));
    std::vector<uintptr_t> words((bytes + 7) / 8);
    std::memcpy(words.data(), *arguments++, bytes);
    const std::string name = ptx.substr(ptx.find(".b8 ", at) + 4, 8);
    if (name.starts_with("map")) addresses.push_back(words[0]);
    if (name == "pointers") addresses.insert(addresses.end(), words.begin(), words.end());
  }
  return addresses;
}

}  // namespace

Status cuDriverGetVersion(int* result) {
  *result = version();
  return planted(__func__);
}

Status cuInit(unsigned) {
  if (const Status status = planted(__func__)) return status;
  state().started = true;
  std::atexit([] { state().ended = true; });
  return kSuccess;
}

// Like the toolkit's stub, it has no names for its errors.
Status cuGetErrorName(Status, const char**) { return kInvalidValue; }
Status cuGetErrorString(Status, const char**) { return kInvalidValue; }

Status cuDeviceGetCount(int* count) {
  CONVJIT_ENTER(kDriver);
  *count = static_cast<int>(chips().size());
  return kSuccess;
}

Status cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return kSuccess;
}

Status cuDeviceGetName(char* name, int room, int device) {
  std::strncpy(name, ("Mock " + std::to_string(chips().at(device))).c_str(), room);
  return kSuccess;
}

Status cuDeviceTotalMem(size_t* bytes, int) {
  *bytes = mock::kMemoryBytes;
  return kSuccess;
}

Status cuDeviceGetAttribute(int* value, int which, int device) {
  const int chip = chips().at(device);
  switch (which) {
    case kUnits: *value = 84; break;
    case kClock: *value = 1800000; break;
    case kMemoryClock: *value = 9500000; break;
    case kMemoryBus: *value = 384; break;
    case kCacheBytes: *value = 6 << 20; break;
    case kThreadsPerUnit: *value = shared_kibibytes(chip) > 99 ? 2048 : 1536; break;
    case kCapabilityMajor: *value = chip / 10; break;
    case kCapabilityMinor: *value = chip % 10; break;
    case kSharedBytesPerUnit: *value = (shared_kibibytes(chip) + 1) << 10; break;
    case kSharedBytesPerBlock: *value = shared_kibibytes(chip) << 10; break;
    default: return kInvalidValue;
  }
  return kSuccess;
}

Status cuDevicePrimaryCtxRetain(Handle* context, int device) {
  CONVJIT_ENTER(kDriver);
  *context = &context_devices[device];
  return kSuccess;
}

Status cuCtxGetCurrent(Handle* context) {
  CONVJIT_ENTER(kDriver);
  *context = context_count > 0 ? contexts[context_count - 1] : nullptr;
  return kSuccess;
}

Status cuCtxPushCurrent(Handle context) {
  CONVJIT_ENTER(kDriver);
  contexts[context_count++] = static_cast<int*>(context);
  ++state().record.pushed_contexts;
  return kSuccess;
}

Status cuLibraryLoadData(Handle* library, const void* code, int*, void**, unsigned, int*, void**, unsigned) {
  CONVJIT_ENTER(kNoCapture);
  const std::string text = static_cast<const char*>(code);
  const bool compiled = text.starts_with("cubin");
  if (compiled && number_after(text, "sm_") != chips().at(current_device())) return kInvalidImage;
  if (!compiled && !knows_version_of(text)) return kNewerPtx;
  *library = new Library{text};
  ++state().record.libraries;
  return kSuccess;
}

Status cuLibraryUnload(Handle library) {
  CONVJIT_ENTER(kNoCapture);
  delete static_cast<Library*>(library);
  --state().record.libraries;
  return kSuccess;
}

Status cuLibraryGetKernel(Handle* kernel, Handle library, const char* name) {
  *kernel = library;
  const std::string entry = std::string(".entry ") + name + "(";
  return static_cast<Library*>(library)->ptx.find(entry) != std::string::npos ? kSuccess : kNotFound;
}

Status cuKernelSetAttribute(int which, int bytes, Handle kernel, int device) {
  if (which != kDynamicSharedBytes || bytes > shared_kibibytes(chips().at(device)) << 10)
    return kInvalidValue;
  static_cast<Library*>(kernel)->shared_limit[device] = bytes;
  return kSuccess;
}

Status cuLaunchKernelEx(const LaunchConfig* config, Handle kernel, void** arguments, void**) {
  CONVJIT_ENTER(kContext);
  Library& library = *static_cast<Library*>(kernel);
  const int allowed = library.shared_limit.try_emplace(current_device(), 48 << 10).first->second;
  if (static_cast<int>(config->shared_bytes) > allowed || config->grid[0] == 0 ||
      config->block[0] != number_after(library.ptx, ".reqntid "))
    return kInvalidValue;
  const bool dependent = config->attribute_count == 1 && config->attributes[0].id == kDependentLaunch;
  state().record.launches.push_back({current_device(), contexts[context_count - 1], config->stream, dependent,
                                     addresses_in(library.ptx, arguments), library.ptx});
  return kSuccess;
}

Status cuMemAlloc(Address* address, size_t bytes) {
  CONVJIT_ENTER(kNoCapture);
  if (bytes == 0) return kInvalidValue;
  if (bytes > mock::kMemoryBytes - state().record.allocated_bytes) return kOutOfMemory;
  *address = reinterpret_cast<Address>(std::aligned_alloc(256, (bytes + 255) / 256 * 256));
  state().record.allocated_bytes += state().blocks[*address] = bytes;
  return kSuccess;
}

Status cuMemFree(Address address) {
  CONVJIT_ENTER(kNoCapture);
  state().record.allocated_bytes -= state().blocks.extract(address).mapped();
  std::free(host(address));
  return kSuccess;
}

Status cuTensorMapEncodeTiled(EncodedMap* map, int, uint32_t rank, void*, const uint64_t*,
                              const uint64_t* strides, const uint32_t* box, const uint32_t*, int, int, int,
                              int) {
  CONVJIT_ENTER(kContext);
  return encode(map, rank, strides, box, rank);
}

Status cuTensorMapEncodeIm2col(EncodedMap* map, int, uint32_t rank, void*, const uint64_t*,
                               const uint64_t* strides, const int*, const int*, uint32_t channels, uint32_t,
                               const uint32_t*, int, int, int, int) {
  CONVJIT_ENTER(kContext);
  return encode(map, rank, strides, &channels, 1);
}

Status cuTensorMapReplaceAddress(EncodedMap* map, void* address) {
  CONVJIT_ENTER(kContext);
  map->words[0] = reinterpret_cast<uintptr_t>(address);
  return map->words[0] % 16 == 0 && reinterpret_cast<uintptr_t>(map) % 64 == 0 ? kSuccess : kInvalidValue;
}

// clang-format off
CONVJIT_SIMPLE(cuCtxGetDevice, (int* device), *device = current_device())
CONVJIT_SIMPLE(cuCtxPopCurrent, (Handle* old), (*old = contexts[--context_count], --state().record.pushed_contexts))
CONVJIT_SIMPLE(cuKernelGetFunction, (Handle* function, Handle kernel), *function = kernel)
CONVJIT_SIMPLE(cuFuncGetAttribute, (int* value, int, Handle), *value = 0)
CONVJIT_SIMPLE(cuMemGetInfo, (size_t* free, size_t* total),
               (*total = mock::kMemoryBytes, *free = *total - state().record.allocated_bytes))
CONVJIT_SIMPLE(cuMemcpyHtoD, (Address to, const void* from, size_t bytes), std::memcpy(host(to), from, bytes))
CONVJIT_SIMPLE(cuMemcpyDtoH, (void* to, Address from, size_t bytes), std::memcpy(to, host(from), bytes))
CONVJIT_SIMPLE(cuMemcpyDtoD, (Address to, Address from, size_t bytes), std::memcpy(host(to), host(from), bytes))
CONVJIT_SIMPLE(cuThreadExchangeStreamCaptureMode, (int* mode), std::swap(*mode, capture_mode))
CONVJIT_SIMPLE(cuStreamCreate, (Handle* stream, unsigned), open_handle(stream))
CONVJIT_SIMPLE(cuEventCreate, (Handle* event, unsigned), open_handle(event))
CONVJIT_SIMPLE(cuStreamEndCapture, (Handle, Handle* graph), (state().record.capturing = false, open_handle(graph)))
CONVJIT_SIMPLE(cuGraphInstantiateWithFlags, (Handle* ready, Handle, unsigned long long), open_handle(ready))
CONVJIT_SIMPLE(cuStreamDestroy, (Handle), --state().record.other_handles)
CONVJIT_SIMPLE(cuEventDestroy, (Handle), --state().record.other_handles)
CONVJIT_SIMPLE(cuGraphDestroy, (Handle), --state().record.other_handles)
CONVJIT_SIMPLE(cuGraphExecDestroy, (Handle), --state().record.other_handles)
CONVJIT_SIMPLE(cuStreamBeginCapture, (Handle, int), state().record.capturing = true)
CONVJIT_SIMPLE(cuEventElapsedTime, (float* milliseconds, Handle, Handle), *milliseconds = 1)
CONVJIT_SIMPLE(cuStreamSynchronize, (Handle), )
CONVJIT_SIMPLE(cuGraphLaunch, (Handle, Handle), )
CONVJIT_SIMPLE(cuEventRecord, (Handle, Handle), )
CONVJIT_SIMPLE(cuEventSynchronize, (Handle), )
// clang-format on

// The PTX compiler. Its binary is the text, behind the name of the chip.
extern "C" {

int nvPTXCompilerGetVersion(unsigned* major, unsigned* minor) {
  const int own = std::stoi(setting("MOCK_PTX_VERSION", std::to_string(version()).c_str()));
  *major = own / 1000;
  *minor = own % 1000 / 10;
  return 0;
}

int nvPTXCompilerCreate(Compilation** handle, size_t bytes, const char* source) {
  CONVJIT_ENTER(kDriver);
  *handle = new Compilation{{source, bytes}};
  ++state().record.other_handles;
  return 0;
}

int nvPTXCompilerDestroy(Compilation** handle) {
  CONVJIT_ENTER(kDriver);
  delete *handle;
  --state().record.other_handles;
  return 0;
}

int nvPTXCompilerCompile(Compilation* job, int, const char* const* options) {
  job->errors = "ptxas fatal: the mock refuses this";
  CONVJIT_ENTER(kDriver);
  if (!knows_version_of(job->ptx)) return kCompilationFailure;
  job->binary = std::string("cubin ") + options[0] + "\n" + job->ptx;
  ++state().record.compilations;
  return 0;
}

// A log's size leaves out its terminator, which is written all the same.
#define CONVJIT_OUTPUT(name, text, terminator)                                         \
  int nvPTXCompilerGet##name##Size([[maybe_unused]] Compilation* job, size_t* bytes) { \
    *bytes = std::string(text).size();                                                 \
    return 0;                                                                          \
  }                                                                                    \
  int nvPTXCompilerGet##name([[maybe_unused]] Compilation* job, char* to) {            \
    const std::string output = text;                                                   \
    std::memcpy(to, output.c_str(), output.size() + (terminator));                     \
    return 0;                                                                          \
  }
CONVJIT_OUTPUT(CompiledProgram, job->binary, 0)
CONVJIT_OUTPUT(ErrorLog, job->errors, 1)
CONVJIT_OUTPUT(InfoLog,
               std::string("0 bytes spill stores\nptxas info: Used 42 registers") +
                   (version() < 12030 ? "\n" : ", used 1 barriers\n"),
               1)

mock::Record* mock_cuda_record() { return &state().record; }

}  // extern "C"
}  // namespace convjit::cuda::api
