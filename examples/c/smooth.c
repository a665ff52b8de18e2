/* Smooths a signal as ONNX's Conv with auto_pad=SAME_UPPER would, and checks the result. */
#include <convjit/convjit.h>
#include <stdio.h>

int main(void) {
  const float signal[6] = {0, 4, 8, 4, 0, 0};
  const float taps[3] = {0.25F, 0.5F, 0.25F};
  float smooth[6] = {0};

  convjit_description layer = {.struct_size = sizeof layer,
                               .src = {CONVJIT_F32, 3, {1, 1, 6}},
                               .weights = {CONVJIT_F32, 3, {1, 1, 3}},
                               .alignment = sizeof(float)};
  const convjit_options options = {.struct_size = sizeof options, .limit_workspace = 1, .workspace_limit = 0};
  const convjit_arguments arguments = {
      .struct_size = sizeof arguments, .src = signal, .weights = taps, .dst = smooth};
  convjit_device* device = NULL;
  convjit_convolution* conv = NULL;

  const int failed = convjit_onnx_padding(&layer, "SAME_UPPER", NULL, NULL) ||
                     convjit_device_create("cpu", NULL, &device) ||
                     convjit_convolution_create(device, &layer, &options, &conv) ||
                     convjit_convolution_run(conv, &arguments, NULL);
  if (failed) fprintf(stderr, "%s\n", convjit_last_error());
  convjit_convolution_destroy(conv);
  convjit_device_destroy(device);

  for (int i = 0; i < 6; ++i) printf("%g%c", smooth[i], i < 5 ? ' ' : '\n');
  return failed || smooth[0] != 1 || smooth[2] != 6 || smooth[5] != 0;
}
