// Stands in for Intel's sub-group built-ins on any OpenCL device, as their extensions define them. LANES and
// THREADS come first. Lanes exchange values through local memory and barriers of the whole work-group, so all
// sub-groups must make the same calls. A message that breaks an alignment or surface rule moves wrong data.
#define OVERLOAD __attribute__((overloadable))
#define LANE ((int)get_local_id(0) % LANES)
#define FIRST ((int)get_local_id(0) - LANE)

#define intel_reqd_sub_group_size(size)
#define get_sub_group_id() (get_local_id(0) / LANES)
// A kernel calls this once, at its top, which is the only place where local memory can be declared.
#define get_sub_group_local_id() LANE; local uint8 exchange[THREADS]
#define sub_group_barrier barrier
// Only the simulator tells a split barrier from a whole one.
void __builtin_IB_thread_group_barrier_signal(void) {}
void __builtin_IB_thread_group_barrier_wait(void) { barrier(CLK_LOCAL_MEM_FENCE); }

void __builtin_IB_lsc_prefetch_global_uint(const global uint* base, int offset, int caches) {}
float __builtin_IB_atomic_add_global_f32(global float* sum, float x) {
  uint seen = as_uint(*sum), expected;
  do {
    expected = seen;
    seen = atomic_cmpxchg((global uint*)sum, expected, as_uint(as_float(expected) + x));
  } while (seen != expected);
  return as_float(seen);
}
static ushort intel_convert_bfloat16_as_ushort(float x) {
  return isnan(x) ? 0x7fc0 : (as_uint(x) + 0x7fff + (as_uint(x) >> 16 & 1)) >> 16;
}

static void share(local uint8* exchange, uint8 value) {
  barrier(CLK_LOCAL_MEM_FENCE);
  exchange[get_local_id(0)] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
}

// A value of up to 8 elements as one of 8, and back. Shorts take a word each.
#define PADDED(TYPE, WORD) \
  OVERLOAD uint8 padded(TYPE x) { \
    uint8 words = 0; \
    for (int i = 0; i < sizeof(x) / sizeof(WORD); i++) ((uint*)&words)[i] = ((WORD*)&x)[i]; \
    return words; \
  }
#define NARROWED(TYPE, SCALAR) OVERLOAD TYPE narrowed(TYPE like, SCALAR##8 x) { return *(TYPE*)&x; }
#define OF_LENGTH(COUNT) \
  PADDED(short##COUNT, ushort) PADDED(ushort##COUNT, ushort) PADDED(int##COUNT, uint) PADDED(uint##COUNT, uint) \
  PADDED(float##COUNT, uint) NARROWED(int##COUNT, int) NARROWED(float##COUNT, float)
OF_LENGTH() OF_LENGTH(2) OF_LENGTH(4) OF_LENGTH(8)
OVERLOAD uint like(uint type, uint bits) { return bits; }
OVERLOAD float like(float type, uint bits) { return as_float(bits); }

#define intel_sub_group_shuffle(x, lane) (share(exchange, padded(x)), like(x, exchange[FIRST + (lane)].s0))
#define sub_group_broadcast intel_sub_group_shuffle

// Element i of a word, the lowest first.
static float bf16_at(uint word, int i) { return as_float(word >> 16 * i << 16); }
static float f16_at(uint word, int i) { return vload_half(i, (const private half*)&word); }
static float tf32_at(uint word, int i) { return as_float(word & ~0x1fff); }
static int i8_at(uint word, int i) { return (char)(word >> 8 * i); }
static int u8_at(uint word, int i) { return (uchar)(word >> 8 * i); }

// Component m of A is row m, whose 32 bytes are spread over the lanes; for tf32, the upper lanes have the odd
// rows. A lane has one column of B and of the sum.
#define MULTIPLY(A, B, DEPTH, RIGHT, SUM) \
  static __attribute__((noinline)) SUM##8 multiply_##A##_##B(local uint8* left, RIGHT right, uint8 start) { \
    SUM##8 sum = as_##SUM##8(start); \
    const int per_lane = max(1, DEPTH / LANES), per_word = DEPTH / 8; \
    for (int m = 0; m < 8; m++) { \
      for (int k = 0; k < DEPTH; k++) { \
        const int lane = DEPTH == 8 ? m % 2 * 8 + k : k / per_lane; \
        const uint word = ((local uint*)(left + lane))[DEPTH == 8 ? m / 2 : m]; \
        ((SUM*)&sum)[m] += A##_at(word, k % per_lane) * B##_at(((uint*)&right)[k / per_word], k % per_word); \
      } \
    } \
    return sum; \
  }
MULTIPLY(bf16, bf16, 16, int8, float)
MULTIPLY(f16, f16, 16, int8, float)
MULTIPLY(tf32, tf32, 8, float8, float)
MULTIPLY(i8, i8, 32, int8, int)
MULTIPLY(u8, i8, 32, int8, int)
MULTIPLY(i8, u8, 32, uint8, int)
MULTIPLY(u8, u8, 32, uint8, int)
#define MAD(types, a, b, sum) (share(exchange, padded(a)), narrowed(sum, multiply_##types(exchange + FIRST, b, padded(sum))))
#define intel_sub_group_bf16_bf16_matrix_mad_k16(a, b, sum) MAD(bf16_bf16, a, b, sum)
#define intel_sub_group_f16_f16_matrix_mad_k16(a, b, sum) MAD(f16_f16, a, b, sum)
#define intel_sub_group_tf32_tf32_matrix_mad_k8(a, b, sum) MAD(tf32_tf32, a, b, sum)
#define intel_sub_group_i8_i8_matrix_mad_k32(a, b, sum) MAD(i8_i8, a, b, sum)
#define intel_sub_group_u8_i8_matrix_mad_k32(a, b, sum) MAD(u8_i8, a, b, sum)
#define intel_sub_group_i8_u8_matrix_mad_k32(a, b, sum) MAD(i8_u8, a, b, sum)
#define intel_sub_group_u8_u8_matrix_mad_k32(a, b, sum) MAD(u8_u8, a, b, sum)

// An even sub-group has the upper rows of A, and the next one the lower rows.
static uint8 join_rows(local uint8* exchange, uint8 own) {
  share(exchange, own);
  return (uint8)(exchange[get_local_id(0) & ~LANES].lo, exchange[get_local_id(0) | LANES].lo);
}
#define SPLIT_MAD(types, a, b, sum) MAD(types, join_rows(exchange, padded(a)), b, sum)
#define intel_sub_group_bf16_bf16_split_matrix_mad_k16(a, b, sum) SPLIT_MAD(bf16_bf16, a, b, sum)

#define BLOCK(SPACE, ALIGNMENT, SUFFIX, WORD, VECTOR) \
  OVERLOAD VECTOR intel_sub_group_block_read##SUFFIX(const SPACE WORD* from) { \
    VECTOR words = 0x5555; \
    for (int i = 0; i < sizeof(VECTOR) / sizeof(WORD) && (size_t)from % ALIGNMENT == 0; i++) \
      ((WORD*)&words)[i] = from[i * LANES + LANE]; \
    return words; \
  } \
  OVERLOAD void intel_sub_group_block_write##SUFFIX(SPACE WORD* to, VECTOR words) { \
    for (int i = 0; i < sizeof(VECTOR) / sizeof(WORD) && (size_t)to % 16 == 0; i++) \
      to[i * LANES + LANE] = ((WORD*)&words)[i]; \
  }
#define BLOCKS(COUNT) \
  BLOCK(global, 4, COUNT, uint, uint##COUNT) \
  BLOCK(local, 16, COUNT, uint, uint##COUNT) \
  BLOCK(global, 4, _us##COUNT, ushort, ushort##COUNT) \
  BLOCK(local, 16, _us##COUNT, ushort, ushort##COUNT)
BLOCKS() BLOCKS(2) BLOCKS(4) BLOCKS(8)

typedef enum { read, read_transform, read_transpose, write } Action;

static __attribute__((noinline)) void move_rectangle(Action action, int size, int rows, int columns, int blocks, global uchar* base,
                           int width, int height, int pitch, int2 corner, uchar* held) {
  const bool legal = (size_t)base % 64 == 0 && width >= 64 && width % 4 == 0 && height >= 1 && pitch >= width &&
                     pitch % 16 == 0 && corner.x * size % 4 == 0;
  const int lanes = min(columns, 16), per_row = columns / lanes, together = 16 / lanes;  // rows that share the lanes
  for (int byte = 0; byte < size * rows * columns * blocks / 16; byte++) {
    const int i = byte / size, per_block = rows * per_row / together;
    const int x = corner.x + (action == read_transpose ? i : i / per_block * columns + LANE % lanes * per_row + i % per_row);
    const int y = corner.y + (action == read_transpose ? LANE : i % per_block / per_row * together + LANE / lanes);
    const bool inside = legal && x >= 0 && x * size < width && y >= 0 && y < height;
    global uchar* const place = base + (long)y * pitch + x * size + byte % size;
    if (action != write) held[byte] = inside ? *place : legal ? 0 : 0x55;
    if (action == write && inside) *place = held[byte];
  }
}

#define RECTANGLE(ACTION, BITS, ROWS, COLUMNS, COUNT, WORD) \
  static void intel_sub_group_2d_block_##ACTION##_##BITS##b_##ROWS##r##COLUMNS##x##COUNT##c( \
      global void* base, int width, int height, int pitch, int2 corner, private WORD* held) { \
    move_rectangle(ACTION, BITS / 8, ROWS, COLUMNS, COUNT, base, width, height, pitch, corner, (uchar*)held); \
  }
#define PREFETCH(BITS, ROWS, COLUMNS, COUNT) \
  static void intel_sub_group_2d_block_prefetch_##BITS##b_##ROWS##r##COLUMNS##x##COUNT##c( \
      global void* base, int width, int height, int pitch, int2 corner) {}
#define SHAPE(BITS, ROWS, COLUMNS, COUNT, WORD) RECTANGLE(read, BITS, ROWS, COLUMNS, COUNT, WORD) PREFETCH(BITS, ROWS, COLUMNS, COUNT)
#define PLAIN(ROWS) \
  SHAPE(16, ROWS, 16, 1, ushort) SHAPE(16, ROWS, 16, 2, ushort) SHAPE(32, ROWS, 16, 1, uint) SHAPE(32, ROWS, 8, 1, uint) \
  SHAPE(32, ROWS, 8, 2, uint)
PLAIN(1) PLAIN(2) PLAIN(4) PLAIN(8) PLAIN(16) PLAIN(32)
RECTANGLE(read_transform, 8, 32, 16, 1, uint) PREFETCH(8, 32, 16, 1)
RECTANGLE(read_transform, 8, 32, 16, 2, uint) PREFETCH(8, 32, 16, 2)
RECTANGLE(read_transform, 8, 32, 16, 4, uint) PREFETCH(8, 32, 16, 4)
RECTANGLE(read_transform, 16, 16, 16, 1, uint) RECTANGLE(read_transform, 16, 16, 16, 2, uint)
RECTANGLE(read_transform, 16, 32, 16, 1, uint) RECTANGLE(read_transform, 16, 32, 16, 2, uint)
RECTANGLE(read_transpose, 32, 16, 8, 1, uint)
#define WRITES(ROWS) RECTANGLE(write, 16, ROWS, 16, 1, ushort) RECTANGLE(write, 32, ROWS, 16, 1, uint)
WRITES(1) WRITES(2) WRITES(4) WRITES(8)
