/* Filters signals of any length with exported kernels, and so without a compiler.
 *
 *   convjit export --out=filter.kernels --device=cpu --range=iw50..50000 \
 *       --dir=FWD_I --stag=nwc --dtag=nwc mb1_ic8oc8_iw50kw3pw1
 *   lengths filter.kernels
 */
#include <convjit/convjit.h>
#include <stdio.h>
#include <stdlib.h>

enum { kChannels = 8, kTaps = 3, kShortest = 50, kLongest = 50000 };

static void require(convjit_status status) {
  if (status == CONVJIT_OK) return;
  fprintf(stderr, "%s\n", convjit_last_error());
  exit(1);
}

static void* allocate(size_t bytes) {
  void* memory = aligned_alloc(256, bytes / 256 * 256 + 256);
  if (memory == NULL) exit(1);
  return memory;
}

/* Each output channel is its own input channel plus twice the next sample of that. */
static float* pack_weights(const convjit_device* device, const convjit_convolution* conv) {
  _Alignas(16) float plain[kChannels][kChannels][kTaps] = {{{0}}};
  for (int c = 0; c < kChannels; ++c) plain[c][c][1] = 1, plain[c][c][2] = 2;
  const convjit_tensor from = {CONVJIT_F32, 3, {kChannels, kChannels, kTaps}};
  convjit_tensor to;
  size_t bytes = 0;
  convjit_reorder* reorder = NULL;
  require(convjit_convolution_query(conv, NULL, &to, NULL, NULL));
  require(convjit_tensor_bytes(&to, &bytes));
  float* packed = allocate(bytes);
  require(convjit_reorder_create(device, &from, &to, 0, &reorder));
  require(convjit_reorder_run(reorder, plain, packed, NULL));
  convjit_reorder_destroy(reorder);
  return packed;
}

int main(int argc, char** argv) {
  const convjit_device_options options = {
      .struct_size = sizeof options, .name = "cpu", .kernels_path = argc > 1 ? argv[1] : NULL};
  const convjit_description layer = {.struct_size = sizeof layer,
                                     .src = {CONVJIT_F32, 3, {1, kChannels, kShortest}, "nwc"},
                                     .weights = {CONVJIT_F32, 3, {kChannels, kChannels, kTaps}, "any"},
                                     .padding_begin = {1},
                                     .padding_end = {1}};
  const convjit_size_range range = {.least = {0, 0, kShortest}, .most = {0, 0, kLongest}};
  convjit_device* device = NULL;
  convjit_convolution* first = NULL;
  convjit_arguments arguments = {.struct_size = sizeof arguments};
  require(convjit_device_open(&options, &device));
  require(convjit_convolution_create(device, &layer, NULL, &first));
  require(convjit_convolution_prepare(first, &range, &arguments.workspace_bytes));

  float* weights = pack_weights(device, first);
  float* x = allocate(sizeof(float) * kLongest * kChannels);
  float* y = allocate(sizeof(float) * kLongest * kChannels);
  for (int i = 0; i < kLongest * kChannels; ++i) x[i] = (float)(i % 13);
  arguments.src = x;
  arguments.weights = weights;
  arguments.dst = y;
  arguments.workspace = allocate(arguments.workspace_bytes);

  int wrong = 0;
  for (int length = kShortest; length <= kLongest; length = length * 3 / 2 + 1) {
    const int64_t sizes[] = {1, kChannels, length};
    convjit_convolution* conv = NULL;
    require(convjit_convolution_resized(first, sizes, &conv));
    require(convjit_convolution_run(conv, &arguments, NULL));
    convjit_convolution_destroy(conv);
    const int count = length * kChannels;
    for (int i = 0; i < count; ++i)
      wrong += y[i] != x[i] + (i + kChannels < count ? 2 * x[i + kChannels] : 0);
    printf("length %d: %d wrong so far\n", length, wrong);
  }
  convjit_convolution_destroy(first);
  convjit_device_destroy(device);
  free(arguments.workspace);
  free(y);
  free(x);
  free(weights);
  return wrong != 0;
}
