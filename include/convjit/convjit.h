/* convjit's C interface. docs/c.md is the guide.
 *
 *   convjit_description layer = {.struct_size = sizeof layer,
 *                                .src = {CONVJIT_F16, 4, {8, 64, 56, 56}, "nhwc"},
 *                                .weights = {CONVJIT_F16, 4, {64, 64, 3, 3}, "ohwi"},
 *                                .padding_begin = {1, 1}, .padding_end = {1, 1}};
 *   convjit_convolution* conv;
 *   if (convjit_convolution_create(device, &layer, NULL, &conv)) puts(convjit_last_error());
 *
 * A field that is zero has its default. A struct that starts with `struct_size` may gain fields at its end,
 * and the library reads it as the version that was compiled against; the other structs never change. Nothing
 * that a call is given needs to outlive it. Handles are immutable and safe to share between threads.
 */
#ifndef CONVJIT_CONVJIT_H
#define CONVJIT_CONVJIT_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef int32_t convjit_status;
enum {
  CONVJIT_OK,
  CONVJIT_BAD_INPUT,      /* the text names the field, its value and the rule */
  CONVJIT_DEVICE_ERROR,   /* a driver, a compiler or a device is missing or failed, or memory ran out */
  CONVJIT_INTERNAL_ERROR, /* a fault in convjit; the text carries a line that reproduces it */
};

/* clang-format off */
enum {
  CONVJIT_AUTOMATIC, CONVJIT_F64, CONVJIT_F32, CONVJIT_F16, CONVJIT_BF16, CONVJIT_F8_E4M3, CONVJIT_F8_E5M2,
  CONVJIT_F4_E2M1, CONVJIT_E8M0, CONVJIT_S32, CONVJIT_S8, CONVJIT_U8,
};
enum { CONVJIT_FORWARD, CONVJIT_BACKWARD_DATA, CONVJIT_BACKWARD_WEIGHTS };
enum { CONVJIT_MATH_STRICT, CONVJIT_MATH_TF32, CONVJIT_MATH_BF16, CONVJIT_MATH_F16, CONVJIT_MATH_ANY };
enum { CONVJIT_ALGORITHM_DIRECT, CONVJIT_ALGORITHM_WINOGRAD, CONVJIT_ALGORITHM_AUTO };
enum { CONVJIT_PAD_ZEROS, CONVJIT_PAD_REFLECT, CONVJIT_PAD_REPLICATE, CONVJIT_PAD_CIRCULAR };
enum {
  CONVJIT_OP_SUM,
  CONVJIT_OP_RELU, CONVJIT_OP_ELU, CONVJIT_OP_LINEAR, CONVJIT_OP_CLIP, CONVJIT_OP_ABS, CONVJIT_OP_SQUARE,
  CONVJIT_OP_SQRT, CONVJIT_OP_EXP, CONVJIT_OP_LOG, CONVJIT_OP_TANH, CONVJIT_OP_LOGISTIC, CONVJIT_OP_SWISH,
  CONVJIT_OP_SOFT_RELU, CONVJIT_OP_MISH, CONVJIT_OP_GELU_ERF, CONVJIT_OP_GELU_TANH, CONVJIT_OP_HARD_SIGMOID,
  CONVJIT_OP_HARD_SWISH, CONVJIT_OP_POW, CONVJIT_OP_ROUND,
  CONVJIT_OP_ADD, CONVJIT_OP_SUB, CONVJIT_OP_MUL, CONVJIT_OP_DIV, CONVJIT_OP_MIN, CONVJIT_OP_MAX,
  CONVJIT_OP_GE, CONVJIT_OP_GT, CONVJIT_OP_LE, CONVJIT_OP_LT, CONVJIT_OP_EQ, CONVJIT_OP_NE, CONVJIT_OP_SELECT,
  CONVJIT_OP_PRELU,
};
/* clang-format on */

typedef struct convjit_device convjit_device;
typedef struct convjit_convolution convjit_convolution;
typedef struct convjit_reorder convjit_reorder;

/* Which device to open, and what it needs to know. */
typedef struct convjit_device_options {
  size_t struct_size;
  const char *name, *target; /* as convjit_device_create takes them */
  /* What `convjit export` wrote, by its path or in memory. It holds machine code, so it must be trusted as a
   * library is. */
  const char* kernels_path;
  const void* kernels;
  size_t kernels_bytes;
  int64_t threads; /* of the caller's pool, which a CPU then plans for; by default, OpenMP's */
  /* An in-order cl_command_queue, in place of a name. Addresses are then unified or shared virtual memory of
   * its context, and a run's stream is null or another such queue. */
  void* opencl_queue;
} convjit_device_options;

/* Over src's dimensions. Each takes the sizes least, least + step... up to most. Where both are 0, it keeps
 * the size that src has. */
typedef struct convjit_size_range {
  int64_t least[5], most[5], step[5];
} convjit_size_range;

/* The shape and format of a tensor. With neither a tag nor strides it is dense, the last size innermost. */
typedef struct convjit_tensor {
  int32_t type;
  int32_t rank;
  int64_t sizes[6];       /* in logical order, whatever the format */
  const char* tag;        /* "nhwc", "ohwi", "nChw16c", or "any" to let convjit choose */
  const int64_t* strides; /* `rank` of them, in elements, in place of a tag */
} convjit_tensor;

/* A scale or a zero point. There is none while the type is zero. */
typedef struct convjit_quantization {
  int32_t type;
  int32_t per_channel;
} convjit_quantization;

typedef struct convjit_post_op {
  int32_t kind;
  double alpha, beta;
  convjit_tensor operand;   /* of ADD to PRELU: each size is dst's or 1, and rank 0 means dst's own format */
  convjit_tensor condition; /* of SELECT, likewise */
} convjit_post_op;

/* Pointwise work on src, the weights or dst, such as "silu(x * t0 + t1)". docs/fusion.md is the guide. */
typedef struct convjit_formula {
  const char* text;
  /* t0, t1... They broadcast. Rank 0 means the whole tensor's format, and a size of -1 is the whole's. */
  const convjit_tensor* tensors;
  size_t tensor_count;
  const convjit_tensor* results; /* The formats of its further values. What is left out has a default. */
  size_t result_count;
} convjit_formula;

/* A tensor that is several, end to end along one of its dimensions. */
typedef struct convjit_segments {
  int32_t axis;
  const convjit_tensor* tensors;
  size_t count;
} convjit_segments;

/* What to compute. Names follow the forward pass in every direction. */
typedef struct convjit_description {
  size_t struct_size;
  convjit_tensor src;     /* [n, ic, spatial...] */
  convjit_tensor weights; /* [oc, ic/g, taps...] or [g, oc/g, ic/g, taps...], also when transposed */
  convjit_tensor bias;    /* [oc]; there is none while both the type and the rank are zero */
  convjit_tensor dst;     /* [n, oc, spatial...]; what is left out follows from src */
  /* One value for each spatial axis, outermost first. Dilation 1 is dense; padding may be negative. */
  int64_t stride[3], dilation[3], padding_begin[3], padding_end[3], output_padding[3];
  int64_t groups;
  int32_t direction;
  int32_t transposed;
  convjit_quantization src_scale, weights_scale, dst_scale;
  convjit_quantization src_zero_point, weights_zero_point, dst_zero_point;
  const convjit_post_op* post_ops;
  size_t post_op_count;
  int32_t math;
  int32_t algorithm;
  int32_t allow_atomics; /* gives up results that repeat bit for bit */
  int32_t alignment;     /* bytes, promised for every tensor's address; 16 by default */
  convjit_formula src_formula, weights_formula, dst_formula;
  convjit_segments src_segments, dst_segments; /* `src` and `dst` still describe the wholes */
  int64_t upsample[3]; /* repeats src's pixels, after its formula and before the padding */
  int32_t padding_mode;
  int32_t map; /* There are no weights, and x in dst's formula is src's element. */
} convjit_description;

/* How to compute it. */
typedef struct convjit_options {
  size_t struct_size;
  size_t workspace_limit; /* bytes; 0 is no limit, unless `limit_workspace` is set */
  int32_t limit_workspace;
  int32_t exact_sizes;         /* compile the sizes in: each new size then compiles a new kernel */
  int32_t no_structural_zeros; /* exclude Winograd, and plans that are slow where a sum is NaN */
  int32_t no_builtin_table;
  const char* tiling;
  const char* table; /* the path of a tuning table */
} convjit_options;

/* The addresses of one run, on the device. Only the direction's results are written. */
typedef struct convjit_arguments {
  size_t struct_size;
  const void *src, *weights, *bias, *dst;
  void* workspace; /* aligned to 256 bytes; it may hold anything */
  size_t workspace_bytes;
  const void *src_scale, *weights_scale, *dst_scale;
  const void *src_zero_point, *weights_zero_point, *dst_zero_point;
  /* The post-ops' tensors in order, a SELECT's condition after its operand. Then those of the formulas of
   * src, the weights and dst. */
  const void* const* operands;
  size_t operand_count;
  void* const* results; /* the further values of the result's formula */
  size_t result_count;
  const void* const* segments; /* those of src and then those of dst, in place of the wholes */
  size_t segment_count;
} convjit_arguments;

/* Where work runs. Without one, a GPU uses its default stream and the CPU uses OpenMP. */
typedef struct convjit_queue {
  size_t struct_size;
  void* stream; /* a CUstream or cudaStream_t */
  /* On the CPU: calls task(closure, i) for each i in [0, count), and returns when all are done. */
  void (*parallel_for)(void* pool, int64_t count, void (*task)(void* closure, int64_t index), void* closure);
  void* pool;
} convjit_queue;

/* That of the library which is loaded, such as "0.1.0". */
const char* convjit_version(void);
/* The text of this thread's latest failure, valid until its next. */
const char* convjit_last_error(void);
/* `callback` receives the lines that CONVJIT_VERBOSE=1 prints, one call at a time. Null removes it. */
convjit_status convjit_set_log_callback(void (*callback)(void* user, const char* line), void* user);
/* Overrides CONVJIT_CACHE_DIR. Null or an empty path turns the disk cache off. */
convjit_status convjit_set_cache_directory(const char* path);

/* `name` is "cpu", "cuda" or "cuda:N"; null picks the best. `target` may name a lower instruction set. */
convjit_status convjit_device_create(const char* name, const char* target, convjit_device** device);
convjit_status convjit_device_open(const convjit_device_options* options, convjit_device** device);
void convjit_device_destroy(convjit_device* device);
/* Such as "cuda:0", "NVIDIA H100 80GB HBM3" and "sm_90a". Each result may be null, and lives as long as the
 * device. */
convjit_status convjit_device_query(const convjit_device* device, const char** name, const char** chip,
                                    const char** target);

/* From the first element to the last, block padding included. */
convjit_status convjit_tensor_bytes(const convjit_tensor* tensor, size_t* bytes);

/* Sets the description's padding as ONNX's Conv or ConvTranspose defines it, from the sizes, strides,
 * dilations and output padding already there. Each attribute may be null. `pads` has all begins and then all
 * ends; `output_shape` has the spatial sizes only. */
convjit_status convjit_onnx_padding(convjit_description* description, const char* auto_pad,
                                    const int64_t* pads, const int64_t* output_shape);

/* Plans and compiles, or finds the kernels in the cache. `options` may be null. */
convjit_status convjit_convolution_create(const convjit_device* device,
                                          const convjit_description* description,
                                          const convjit_options* options, convjit_convolution** convolution);
/* The same layer for a src of other batch or spatial sizes, with the same format of weights. `src_sizes` has
 * all of src's dimensions. Within a size bucket this takes microseconds. */
convjit_status convjit_convolution_resized(const convjit_convolution* convolution, const int64_t* src_sizes,
                                           convjit_convolution** resized);
/* Compiles, on all cores, what resizing needs for any sizes in the range. `largest_workspace` may be null. */
convjit_status convjit_convolution_prepare(const convjit_convolution* convolution,
                                           const convjit_size_range* range, size_t* largest_workspace);
void convjit_convolution_destroy(convjit_convolution* convolution);
/* For people: the problem, the candidates, the plan and its resources. The text is valid until this thread
 * asks for the next. */
convjit_status convjit_convolution_explain(const convjit_convolution* convolution, const char** text);
/* The tensors with all that was left out or "any" decided, and the workspace that a run needs. Each result
 * may be null. Tags and strides live as long as the convolution. */
convjit_status convjit_convolution_query(const convjit_convolution* convolution, convjit_tensor* src,
                                         convjit_tensor* weights, convjit_tensor* dst,
                                         size_t* workspace_bytes);
/* The tensor for a further value of the result's formula, counted from 0. */
convjit_status convjit_convolution_result(const convjit_convolution* convolution, size_t index,
                                          convjit_tensor* result);
/* Never allocates, compiles, synchronises or touches a file. `queue` may be null. */
convjit_status convjit_convolution_run(const convjit_convolution* convolution,
                                       const convjit_arguments* arguments, const convjit_queue* queue);

/* Times candidates for `seconds` in all, and merges the fastest into the tuning table at the path `table`.
 * With a range it does so at one size of each bucket. `range` and `options` may be null. */
convjit_status convjit_tune(const convjit_device* device, const convjit_description* description,
                            const convjit_size_range* range, const convjit_options* options, double seconds,
                            const char* table);

/* Copies a tensor into another format and type, such as weights into the one that a convolution chose. */
convjit_status convjit_reorder_create(const convjit_device* device, const convjit_tensor* from,
                                      const convjit_tensor* to, int32_t alignment, convjit_reorder** reorder);
void convjit_reorder_destroy(convjit_reorder* reorder);
convjit_status convjit_reorder_run(const convjit_reorder* reorder, const void* from, void* to,
                                   const convjit_queue* queue);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */
#endif
