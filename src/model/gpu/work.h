// What a tiling asks of a GPU, counted. time.h turns the counts into time.
#pragma once

#include "outline/estimate.h"

namespace convjit {

// The copies into a block's buffers.
struct CopyWork {
  double bytes = 0;               // from the L2 cache
  double lines = 0;               // of the cache, that it asks for
  double contended_lines = 0;     // those that all blocks ask for at about the same time
  double tile_rows = 0;           // that TMA moves, each at most 128 bytes
  double walked_rows = 0;         // those among them that it gathers as im2col
  double strided_rows = 0;        // that a box takes with gaps between them
  double short_rows = 0;          // that are less than a line
  double skewed_rows = 0;         // that straddle lines
  double odd_rows = 0;            // that may start in the middle of a sector
  double contended_odd_rows = 0;  // and are of a tensor so small that all blocks ask for the same at once
  double planar_chunks = 0;       // of 16 bytes, in rows of pixels that start anywhere
  double tile_boxes = 0;
  double async_messages = 0;       // per warp
  double ragged_messages = 0;      // those among them that each need an address and masks of their own
  double plain_messages = 0;       // likewise
  double transposed_messages = 0;  // likewise, of single elements along rows of pixels
  double scattered_messages = 0;   // those of single elements that have no neighbour in the tile
  double round_trips = 0;          // that threads wait for, one after another
  // These are of a transposition by whole vectors.
  double turned_words = 0;    // registers that one of its warps fills
  double turned_loads = 0;    // of one such warp
  double turned_runs = 0;     // pieces of a line that all its loads touch
  double turned_trips = 0;    // as round_trips
  double blocking_trips = 0;  // those during which nobody starts the copies of another ring
};

// What one of the warps does that apply the formulas of staged operands.
struct FormulaWork {
  double operations = 0;
  double pieces = 0;           // of 16 bytes
  double divided_pieces = 0;   // whose masks need the digits of a fused dimension
  double rounds = 0;           // of loads that are in flight together
  double fetching_rounds = 0;  // that wait for global memory
  double refills = 0;
  double short_refills = 0;  // in a ring of two slots, where the warp also waits for TMA
  double crowding = 0;       // how many more such warps share its scheduler
};

// Unless stated, a count is for one work item of one block.
struct GpuWork {
  bool matrix = false;
  bool is_weight_gradient =
      false;                 // so neither operand is used by another item, and each step waits for memory
  double items = 0;          // that the busiest multiprocessor gets
  double filled = 1;         // the share of that which the average one gets
  double together = 1;       // items in flight on it
  double blocks = 1;         // resident on it
  double starts = 0;         // of blocks on it, one after another
  double warps = 0;          // that multiply, on it
  double steps = 0;          // of the innermost loop
  double refills = 0;        // of buffers, each with its signals
  double short_refills = 0;  // those of rings with two slots
  double unrolled = 0;       // about as many instructions as a step has

  double matrix_cycles = 0;
  double lone_matrix_cycles = 0;   // those of mma.sync, over the square of a scheduler's warps
  double shared_bytes = 0;         // that the multiply reads
  double gathered_loads = 0;       // per warp, of wgmma's left operand
  double gathering_steps = 0;      // Each ends in a wait for all multiplies.
  double vector_instructions = 0;  // per warp
  double conversions = 0;          // per warp
  double row_instructions = 0;     // those of the multiplies whose lanes run along pixels
  double shared_loads = 0;         // per warp
  double global_loads = 0;         // per warp
  double looped_loads = 0;         // those among them that a loop over k waits for
  double global_sectors = 0;       // that those touch
  CopyWork copies;
  CopyWork resident;  // once per block
  FormulaWork formulas;
  double bytes_in_flight = 0;  // that the rings can ask for at once

  double summed_values = 0;  // that each thread adds to the reductions of the results
  double result_operations =
      0;                       // of their formulas, that each scheduler issues beyond those of usual post-ops
  double crowded_results = 0;  // of a thread, times the share of registers that the epilogue lacks
  double further_results = 0;  // their bytes, over those of the first
  double results = 0;          // elements
  double store_messages = 0;   // per warp
  double store_sectors = 0;    // that those of vector kernels touch
  double scattered_stores = 0;  // per warp, of matrix results whose lanes hold no neighbours
  double store_rows = 0;        // of TMA
  double split_words = 0;       // results stored nearly one by one
  double split_sectors = 0;     // runs of results shorter than a sector
  double split_lines = 0;       // runs of results shorter than two sectors
  double input_messages = 0;    // per warp, of the epilogue
  double input_waits = 0;
  double staged_input_bytes = 0;
  double slice_values = 0;  // per warp, exchanged to add up slices

  // These are for the whole problem.
  double read_bytes = 0;
  double reread_bytes = 0;
  double phase_bytes = 0;       // read again for each phase
  double fragmented_bytes = 0;  // read a small part of a row at a time
  double written_bytes = 0;
  double interleaved_bytes = 0;  // written in parts of lines, whose other parts come much later
  double partial_bytes = 0;
  double streamed_bytes = 0;  // those of them that blocks write between two items
  double partial_pieces = 0;  // per tile
  double map_bytes = 0;
  double map_messages = 0;  // per multiprocessor
  double maps = 0;
  double registers = 0;         // estimated, over those that a thread has
  double loaded_registers = 0;  // likewise, if a step started all its loads from memory at once
  int64_t workspace_bytes = 0;
};

Result<GpuWork> count_gpu_work(const Outlined& outlined);

}  // namespace convjit
