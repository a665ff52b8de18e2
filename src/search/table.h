// Tuning tables: the tiling that was measured fastest, by chip, target and problem.
//
//   convjit-table 1
//   # chip | target | problem | microseconds | tiling
//   NVIDIA H100 80GB HBM3 | sm_90a | --dt=bf16 mb128_ic64oc64_ih56oh56kh3ph1 | 61.2 | TILING
//
// Tables joined with `cat` are a table too. One with comments keeps them, and so the order of its lines; any
// other is sorted.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include "gemm/buckets.h"

namespace convjit {

struct TableEntry {
  std::string chip;
  std::string target;
  std::string problem;  // its text
  double us = 0;
  std::string tiling;
  std::string filter;  // the channels, taps and steps
  LayerSizes sizes;
  Buckets buckets;
};

class Table {
 public:
  static constexpr size_t kMaxBytes = size_t{64} << 20;
  static constexpr double kAnyBatch = std::numeric_limits<double>::infinity();

  // Errors name `origin` and the line.
  static Table parse(std::string_view text, std::string_view origin);
  static Table load(const std::string& path);
  static const Table& builtin();

  // Becomes the table that the file holds now, applies `change`, and saves the result, while others who
  // update that file wait. A file that holds no table is an input error, and stays as it is.
  void update(const std::string& path, const std::function<void(Table&)>& change);

  // Of two entries for one chip, target and problem, the faster stays. Says whether the table changed.
  bool add(std::string_view chip, std::string_view target, const Problem& problem, double us,
           std::string_view tiling);
  // Also takes the comments that this table lacks.
  void merge(const Table& other);
  void remove(std::string_view chip, std::string_view target, const Problem& problem);

  // The entries for this layer whose spatial sizes share the problem's buckets, at any batch size within a
  // factor of `batch_ratio`. Those of its own spatial sizes come first, and then the nearest batch. An empty
  // `chip` matches all.
  std::vector<const TableEntry*> find(std::string_view chip, std::string_view target, const Problem& problem,
                                      double batch_ratio = kAnyBatch) const;
  // The sizes of all entries that find() might give for this layer at any size.
  std::vector<LayerSizes> listed_sizes(const Problem& layer) const;

  size_t size() const { return entries_.size(); }
  std::string text() const;

 private:
  // The target, the layer, the chip, and the batch and spatial sizes.
  using Key = std::tuple<std::string, std::string, std::string, std::vector<int64_t>>;
  static Key key_of(std::string_view chip, std::string_view target, const Problem& problem);
  std::vector<const TableEntry*> find_own(std::string_view chip, std::string_view target,
                                          const Problem& problem, double batch_ratio) const;
  bool insert(const Key& key, const TableEntry& entry);
  void parse_entry(std::string_view line);
  bool has_comments() const;

  std::map<Key, TableEntry> entries_;
  // As they were read: a comment, a blank line or the place of an entry, which may have been removed since.
  std::vector<std::variant<std::string, Key>> lines_;
};

}  // namespace convjit
