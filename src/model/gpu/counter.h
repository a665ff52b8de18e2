// Counts a GpuWork. work.cpp has the schedule, the arithmetic and the resources, and traffic.cpp what
// moves through memory.
#pragma once

#include "model/gpu/work.h"
#include "model/model.h"
#include "target/transfers.h"

namespace convjit::gpu {

constexpr double kSector = kSectorBytes;
constexpr double kLine = 128;  // bytes
constexpr double kWarp = 32;

class WorkCounter : Priced {
 public:
  explicit WorkCounter(const Outlined& outlined);
  Result<GpuWork> count() &&;

 private:
  std::optional<Rejection> schedule();
  // The share of tap steps that are left when tiles skip those at which they lie wholly in the padding.
  void skip_padding();
  // Lowers that share further where each phase skips the taps that are not its own.
  void skip_taps();
  // How often an item enters a level.
  double entries(int level) const;
  void multiply();
  // The contiguous bytes of a tile's rows in the operand's tensor.
  double run_bytes(Operand operand, const Point& tile) const;
  void read(Operand operand);
  // The operand's traffic from main memory, for the whole problem.
  void read_from_memory(Operand operand);
  // The loads of the fragments that wgmma takes from registers.
  void gather(Operand operand);
  // The loads of a thread that needs so many elements in each step.
  void load_vectors(Operand operand, double elements);
  // The dimensions along which a matrix instruction reads neighbours.
  std::vector<int> runs(Operand operand) const;
  // Whether a matrix instruction's tile takes every second pixel or fewer.
  bool skips_pixels(const ViewTraits& traits, const Point& tile) const;
  // One refill of an operand's buffer, and how often it happens.
  struct Refill {
    const ViewTraits& traits;
    const Point& tile;
    double bytes = 0;
    double times = 0;
    double run = 0;  // contiguous bytes in the tensor
    double tensor_bytes = 0;
    bool once = false;
    bool along_pixels = false;  // the tensor is contiguous along them
    CopyWork& copies;
  };
  void copy_by_tma(const Refill& refill, CopyKind kind);
  void copy_planar_rows(const Refill& refill);
  // `width` is the bytes that one mask serves.
  void copy_by_threads(const Refill& refill, int width, bool rounds);
  void transpose_vectors(const Refill& refill, const CopyEstimate& copy);
  void apply_formula(const Refill& refill, const Stage& stage, bool in_place);
  void fetch_lines(const Refill& refill);
  void fill(Operand operand, const Stage& stage);
  // What one set of threads stages at a time: its instruction's tile, and the groups beside it.
  Point chunk() const;
  void store();
  // Unless residuals are staged, each thread reads its own elements, in pairs if a matrix instruction's
  // columns run along the rows, and waits for them a chunk at a time.
  void read_residuals();
  std::optional<Rejection> resources();

  const Outlined& outlined_;
  const std::optional<MatrixInstruction>& matrix_;
  bool reads_shared_;  // The matrix instruction reads its operands itself.
  int64_t members_;
  int64_t warps_;
  const Point& thread_tile_;
  double sums_;        // the elements that a thread keeps
  double loaded_ = 0;  // registers that a step loads straight from memory
  double share_ = 1;   // of a tile's steps that an item takes
  double taps_kept_ = 1;
  double streamed_tiles_ = 0;
  double ring_bytes_ = 0;
  double ring_traffic_ = 0;
  GpuWork work_;
};

}  // namespace convjit::gpu
