#include "search/table.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "search/twins.h"
#include "support/error.h"
#include "support/files.h"
#include "support/words.h"
#include "text/batch.h"
#include "text/lines.h"

namespace convjit {

std::string_view builtin_table_text();  // generated from builtin_table.txt

namespace {

constexpr std::string_view kMagic = "convjit-table";
constexpr std::string_view kVersion = "1";
constexpr std::string_view kColumns = "chip | target | problem | microseconds | tiling";

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kBlanks)));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

// A chip's name comes from its driver, and must stay one field.
std::string chip_field(std::string_view chip) {
  std::string field(chip);
  std::ranges::replace_if(
      field, [](char c) { return c == '|' || c == '#' || c == '\n' || c == '\t'; }, ' ');
  return std::string(trim(field));
}

std::string filter_text(const Problem& problem) {
  std::string text = format("{} {} {}", problem.groups, problem.in_channels, problem.out_channels);
  for (const SpatialAxis& axis : problem.axes)
    text += format(" {} {} {} {}", axis.taps, axis.stride, axis.dilation, axis.pad);
  return text;
}

TableEntry make_entry(std::string_view chip, std::string_view target, const Problem& problem, double us,
                      std::string_view tiling) {
  const LayerSizes sizes(problem);
  return {chip_field(chip),
          std::string(target),
          to_string(problem),
          us,
          std::string(tiling),
          filter_text(problem),
          sizes,
          buckets_of(problem, sizes)};
}

}  // namespace

void Table::parse_entry(std::string_view line) {
  std::string_view fields[4];
  for (std::string_view& field : fields) {
    const size_t bar = line.find('|');
    field = trim(line.substr(0, bar));
    if (bar == std::string_view::npos || field.empty()) fail_input("an entry has the fields {}", kColumns);
    line.remove_prefix(bar + 1);
  }
  const double us = to_real(fields[3]).value_or(-1);
  if (us < 0 || !std::isfinite(us))
    fail_input("the time {} is not a number of microseconds", quote(fields[3]));
  if (trim(line).empty()) fail_input("the tiling is missing");
  const Problem problem = parse_case(fields[2]).problem;
  const Key key = key_of(fields[0], fields[1], problem);
  insert(key, make_entry(fields[0], fields[1], problem, us, trim(line)));
  lines_.emplace_back(key);
}

Table Table::parse(std::string_view text, std::string_view origin) {
  Table table;
  bool versioned = false;
  LineReader lines = LineReader::over(text);
  const auto read_lines = [&] {
    while (const std::optional<std::string_view> next = lines.next()) {
      const std::string_view line = trim(*next);
      if (line.empty() || line.front() == '#') {
        if (!line.starts_with("# ") || line.substr(2) != kColumns)
          table.lines_.emplace_back(std::string(line));
      } else if (line.starts_with(kMagic)) {
        const std::string_view version = trim(line.substr(kMagic.size()));
        if (version != kVersion) {
          fail_input("the table has version {}, but this convjit reads version {}", quote(version), kVersion);
        }
        versioned = true;
      } else if (versioned) {
        table.parse_entry(line);
      } else {
        fail_input("a tuning table starts with '{} {}', not {}", kMagic, kVersion, quote(line));
      }
    }
  };
  in_context([&] { return format("{}:{}", origin, lines.number()); }, read_lines);
  return table;
}

Table Table::load(const std::string& path) { return parse(read_file(path, kMaxBytes), path); }

const Table& Table::builtin() {
  static const Table* const table = new Table(parse(builtin_table_text(), "the built-in table"));
  return *table;
}

void Table::update(const std::string& path, const std::function<void(Table&)>& change) {
  update_file(path, kMaxBytes, [&](const std::string& saved) {
    // Parsing a long table takes many times as long as printing it, and mostly nobody else has written.
    if (saved != text()) *this = parse(saved, path);
    change(*this);
    return text();
  });
}

Table::Key Table::key_of(std::string_view chip, std::string_view target, const Problem& problem) {
  // A formula's numbers change no kernel.
  Problem same = problem;
  for (Surroundings& around : same.around)
    around.formula = formula::without_numbers(std::move(around.formula));
  const std::string text = to_string(same);
  std::vector<int64_t> sizes;
  for (const SpatialAxis& axis : problem.axes) sizes.insert(sizes.end(), {axis.input, axis.output});
  sizes.push_back(problem.batch);
  return {std::string(target), text.substr(0, text.rfind(' ') + 1) + filter_text(problem), chip_field(chip),
          sizes};
}

bool Table::insert(const Key& key, const TableEntry& entry) {
  const auto [place, added] = entries_.try_emplace(key, entry);
  // The tiling breaks ties, so that the order of merging does not matter.
  if (!added && std::tie(place->second.us, place->second.tiling) <= std::tie(entry.us, entry.tiling))
    return false;
  place->second = entry;
  return true;
}

bool Table::add(std::string_view chip, std::string_view target, const Problem& problem, double us,
                std::string_view tiling) {
  return insert(key_of(chip, target, problem), make_entry(chip, target, problem, us, tiling));
}

void Table::merge(const Table& other) {
  for (const auto& [key, entry] : other.entries_) insert(key, entry);
  if (!other.has_comments()) return;
  const std::set known(lines_.begin(), lines_.end());
  std::ranges::copy_if(other.lines_, std::back_inserter(lines_),
                       [&](const auto& line) { return !known.contains(line); });
}

bool Table::has_comments() const {
  return std::ranges::any_of(lines_, [](const auto& line) {
    const auto* comment = std::get_if<std::string>(&line);
    return comment != nullptr && !comment->empty();
  });
}

void Table::remove(std::string_view chip, std::string_view target, const Problem& problem) {
  entries_.erase(key_of(chip, target, problem));
}

std::vector<const TableEntry*> Table::find(std::string_view chip, std::string_view target,
                                           const Problem& problem, double batch_ratio) const {
  if (entries_.empty()) return {};
  for (const Problem& twin : twins_of(problem)) {
    if (auto found = find_own(chip, target, twin, batch_ratio); !found.empty()) return found;
  }
  return {};
}

std::vector<const TableEntry*> Table::find_own(std::string_view chip, std::string_view target,
                                               const Problem& problem, double batch_ratio) const {
  const auto [wanted_target, wanted_layer, wanted_chip, wanted_sizes] = key_of(chip, target, problem);
  const LayerSizes sizes(problem);
  const Buckets buckets = buckets_of(problem, sizes);
  std::multimap<std::pair<bool, double>, const TableEntry*> by_distance;
  for (auto at = entries_.lower_bound({wanted_target, wanted_layer, "", {}}); at != entries_.end(); ++at) {
    const auto& [entry_target, entry_layer, entry_chip, entry_sizes] = at->first;
    const TableEntry& entry = at->second;
    if (entry_target != wanted_target || entry_layer != wanted_layer) break;
    if (!wanted_chip.empty() && entry_chip != wanted_chip) continue;
    if (entry.buckets.src != buckets.src || entry.buckets.dst != buckets.dst) continue;
    const auto size = [](int64_t batch) { return std::max(0.5, static_cast<double>(batch)); };
    const double ratio =
        std::max(size(entry.sizes.batch) / size(sizes.batch), size(sizes.batch) / size(entry.sizes.batch));
    if (ratio <= batch_ratio)
      by_distance.insert({{entry.sizes.padded_axes != sizes.padded_axes, ratio}, &entry});
  }
  std::vector<const TableEntry*> found;
  for (const auto& [distance, entry] : by_distance) found.push_back(entry);
  return found;
}

std::vector<LayerSizes> Table::listed_sizes(const Problem& layer) const {
  const std::string filter = filter_text(layer);
  std::vector<LayerSizes> listed;
  for (const auto& [key, entry] : entries_) {
    if (entry.filter == filter) listed.push_back(entry.sizes);
  }
  return listed;
}

std::string Table::text() const {
  std::string text = format("{} {}\n# {}\n", kMagic, kVersion, kColumns);
  std::set<const TableEntry*> written;
  const auto write = [&](const TableEntry& entry) {
    if (!written.insert(&entry).second) return;
    text += format("{} | {} | {} | {:.2f} | {}\n", entry.chip, entry.target, entry.problem, entry.us,
                   entry.tiling);
  };
  if (has_comments()) {
    for (const auto& line : lines_) {
      if (const auto* comment = std::get_if<std::string>(&line)) {
        text += *comment + "\n";
      } else if (const auto found = entries_.find(std::get<Key>(line)); found != entries_.end()) {
        write(found->second);
      }
    }
  }
  for (const auto& [key, entry] : entries_) write(entry);
  return text;
}

}  // namespace convjit
