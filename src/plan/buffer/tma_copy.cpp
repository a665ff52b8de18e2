// Matches shared tiles against what TMA can do.
#include <algorithm>

#include "gemm/tensor.h"
#include "outline/copies.h"
#include "plan/buffer/copy.h"
#include "target/transfers.h"

namespace convjit {
namespace {

using namespace tma_limits;

Result<TmaCopy> start_copy(const SharedTile& staged, std::span<const Axis> axes, const Target& target) {
  const Storage& storage = staged.global.storage;
  const int element = bytes(storage.type);
  bool aligned = is_multiple((axes[0].index - staged.coordinates[0].variable) * element, kAlignment);
  for (const Axis& axis : axes.subspan(1))
    aligned = aligned && is_multiple(axis.stride * element, kAlignment);
  const TmaRequest request{.converts = storage.type != staged.shared.storage.type ||
                                       staged.global.needs_decoding() || staged.global.is_computed(),
                           .alignment = aligned ? storage.alignment : element,
                           .rank = axes.size()};
  if (const std::optional<std::string_view> obstacle = tma_obstacle(request, target))
    return reject("{}", *obstacle);
  if (axes[0].stride != 1) return reject("rows are not contiguous");
  if (const int64_t row = staged.layout.modes[0].size; row > kMaxBox || row * element % kAlignment != 0)
    return reject("a row is not whole 16 bytes, up to 256 elements");
  TmaCopy copy{.storage = storage,
               .map = {.name = storage.name,
                       .element_bytes = element,
                       .swizzle_bytes = staged.shared.storage.swizzle_bytes}};
  for (const Axis& axis : axes) {
    const Expr stride = axis.stride * element;
    if (&axis != axes.data() && evaluate(within(stride - 1, kMaxStride - 1)) == 0)
      return reject("a stride is negative or too long");
    if (evaluate(kMaxExtent < axis.extent) != 0) return reject("an axis is too long");
    copy.map.extents.push_back(axis.extent);
    copy.map.strides.push_back(stride);
  }
  return copy;
}

// Adds a box for every value of the `outer` modes. `coordinates` are over the shared tile's variables.
std::optional<Rejection> add_boxes(TmaCopy& copy, const SharedTile& staged, const Layout& outer,
                                   int64_t box_elements, const std::vector<Expr>& coordinates) {
  constexpr int64_t kMaxBoxes = 64;
  if (outer.size() > kMaxBoxes) return reject("it would take {} boxes", outer.size());
  const int rank = static_cast<int>(staged.coordinates.size());
  for (int64_t i = 0; i < outer.size(); i++) {
    const Point corner = outer.point(i, rank);
    ExprMap<Expr> values;
    for (int c = 0; c < rank; c++) values[staged.coordinates[c].variable] = corner[c];
    TmaCopy::Box box{.offset = staged.layout.offset(corner) * copy.map.element_bytes};
    if (box.offset % box_alignment(staged.shared.storage.swizzle_bytes) != 0)
      return reject("a box is not aligned in shared memory");
    for (const Expr& coordinate : coordinates) box.coordinates.push_back(substitute(coordinate, values));
    copy.boxes.push_back(std::move(box));
  }
  copy.bytes = outer.size() * box_elements * copy.map.element_bytes;
  return std::nullopt;
}

// The longest part of a mode that fits a box and leaves the next part aligned.
int64_t box_part(const SharedTile& staged, const Mode& mode, int64_t limit) {
  for (int64_t part = std::min(mode.size, limit); part > 1; part--) {
    const bool aligned = part * mode.stride * bytes(staged.shared.storage.type) %
                             box_alignment(staged.shared.storage.swizzle_bytes) ==
                         0;
    if (part == mode.size || (mode.size % part == 0 && aligned)) return part;
  }
  return 1;
}

// TMA writes whole 16 bytes even past the end of a row, and starts nowhere before a tensor.
std::optional<Rejection> check_store(std::span<const Axis> axes, int element_bytes) {
  if (!is_multiple(axes[0].extent * element_bytes, kAlignment))
    return reject("a row does not end on 16 bytes");
  if (std::ranges::any_of(axes, [](const Axis& axis) { return axis.index->range.min < 0; }))
    return reject("a box may start before the tensor");
  return std::nullopt;
}

// An axis of fused pixels, as the hardware walks it.
struct PixelAxis {
  Axis axis;
  Expr start;   // of the tile
  Expr offset;  // of the tap
  Expr lower;
  Expr upper;
  int step = 1;
};

Result<PixelAxis> plan_pixel_axis(const Axis& axis, const Dim& part, const Expr& position,
                                  std::span<const Dim> dims, const ExprMap<Expr>& values, int spatial_rank) {
  const int64_t step = coefficient(axis.index, part.index).value_or(0);
  if (step < 1 || step > kMaxStep) return reject("the stride is above 8");
  const Expr tap = axis.index - part.index * step;
  const Range taps = range_over(tap, dims);
  const PixelAxis walk{axis,
                       position * step + taps.min,
                       substitute(tap - taps.min, values),
                       taps.min,
                       (part.extent - 1) * step + taps.min + 1 - axis.extent,
                       static_cast<int>(step)};
  // The spatial axes share the 16 bits of a corner, and of a tap's offset.
  const int64_t half = int64_t{1} << (16 / spatial_rank - 1);
  if (taps.min < -half || taps.min >= half || evaluate(within(walk.upper + half, 2 * half)) == 0 ||
      walk.offset->range.min < 0 || walk.offset->range.max >= 2 * half - 1) {
    return reject("padding or dilation is past the range of a corner");
  }
  return walk;
}

}  // namespace

Result<TmaCopy> plan_box_copy(const SharedTile& staged, Way way, const Target& target) {
  std::vector<Axis> rest;
  for (const Axis& axis : staged.global.axes) {
    if (axis.stride != 0) {
      rest.push_back(axis);
    } else if (axis.is_checked() && !is_true(within(axis.index, axis.extent))) {
      return reject("a mask is not a bound of the tensor");
    }
  }
  if (way == Way::Store && staged.coordinates[0].extent % staged.layout.modes[0].size != 0)
    return reject("rows overhang the tile");

  // The box takes modes from the innermost for as long as each continues it, in the buffer and along an axis
  // of its own. The others count boxes.
  std::vector<Axis> axes;
  std::vector<int> box;
  std::vector<int> steps;
  Layout outer;
  int64_t elements = 1;
  for (const Mode& mode : staged.layout.modes) {
    const Expr& variable = staged.coordinates[mode.dim].variable;
    const auto uses_it = [&](const Axis& axis) { return uses(axis.index, variable); };
    const auto axis = std::find_if(rest.begin(), rest.end(), uses_it);
    const int64_t step = axis == rest.end() ? 0 : coefficient(axis->index, variable).value_or(0);
    const bool joins = outer.modes.empty() && mode.stride == elements && step >= 1 &&
                       step <= (axes.empty() || way == Way::Store ? 1 : kMaxStep) &&
                       std::count_if(staged.global.axes.begin(), staged.global.axes.end(),
                                     [&](const Axis& a) { return a.stride != 0 && uses_it(a); }) == 1;
    if (!joins && axes.empty()) return reject("rows are not contiguous");
    const int64_t part = !joins ? 1 : axes.empty() ? mode.size : box_part(staged, mode, kMaxBox / step);
    if (joins) {
      axes.push_back(*axis);
      rest.erase(axis);
      box.push_back(static_cast<int>(part));
      steps.push_back(static_cast<int>(step));
      elements *= part;
    }
    if (part < mode.size) outer.append(mode.dim, mode.size / part, mode.step * part);
  }
  axes.insert(axes.end(), rest.begin(), rest.end());
  Result<TmaCopy> copy = start_copy(staged, axes, target);
  if (!copy) return copy;
  if (const auto rejection = way == Way::Store ? check_store(axes, copy->map.element_bytes) : std::nullopt)
    return *rejection;
  box.resize(axes.size(), 1);
  steps.resize(axes.size(), 1);
  copy->map.box = std::move(box);
  copy->map.steps = std::move(steps);
  std::vector<Expr> coordinates;
  for (const Axis& axis : axes) coordinates.push_back(axis.index);
  if (std::optional<Rejection> rejection = add_boxes(*copy, staged, outer, elements, coordinates))
    return *rejection;
  return copy;
}

Result<TmaCopy> plan_segment_copies(const SharedTile& staged, const Target& target) {
  const View& whole = staged.global;
  ExprMap<Expr> corner;
  for (const TileCoordinate& c : staged.coordinates) corner[c.variable] = 0;
  // Only the whole has the masks that are no bounds.
  Result<TmaCopy> copy = plan_box_copy(staged, Way::Load, target);
  for (int number = 0; copy && number < whole.segments; number++) {
    SharedTile part = staged;
    part.global = whole.inputs[number].view;
    // An axis of one element has no stride, but TMA must check its bounds.
    for (Axis& axis : part.global.axes) {
      if (axis.extent == 1 && axis.stride == 0) axis.stride = kAlignment / bytes(whole.storage.type);
    }
    Result<TmaCopy> own = plan_box_copy(part, Way::Load, target);
    if (!own || number == 0) {
      copy = std::move(own);
      continue;
    }
    const Axis* along = whole.segment_axis(number);
    const Expr first = along != nullptr ? substitute(along->index, corner) : Expr();
    const Range reach = along != nullptr ? (along->index - first)->range : Range{};
    if (reach.min != 0 || reach.max >= kUnbounded || !is_multiple(first, reach.max + 1))
      return reject("a tile may lie in two segments");
    own->reached = 0 <= first;
    copy->later_segments.push_back(std::move(*own));
  }
  return copy;
}

Result<TmaCopy> plan_im2col_copy(const SharedTile& staged, const View& view, const Frame& frame,
                                 const std::vector<Expr>& origin) {
  const std::vector<Dim>& dims = frame.gemm.dims;
  if (std::ranges::any_of(view.axes, [](const Axis& axis) { return axis.position.defined(); }))
    return reject("an axis is remapped");
  if (view.unfused.empty() || staged.coordinates.size() < 2) return reject("there are no fused pixels");
  const TileCoordinate& pixels = staged.coordinates[1];
  const Dim& fused = dims[pixels.carrier];
  if (fused.parts.empty() || fused.kind != Kind::Pixel) return reject("rows do not follow fused pixels");
  for (const Axis& axis : view.axes) {
    // Past the last pixel, the walk leaves the tensor by itself.
    if (axis.stride == 0 && axis.is_checked() && axis.index != fused.index)
      return reject("a mask is not a bound of the tensor");
  }
  ExprMap<Expr> values = dims_over(staged.coordinates, dims, origin);

  // Channels first, then an axis per part of the fused dimension, of which the last counts images.
  std::vector<Axis> rest = view.unfused;
  const auto take = [&](const Expr& variable) -> std::optional<Axis> {
    const auto found =
        std::find_if(rest.begin(), rest.end(), [&](const Axis& axis) { return uses(axis.index, variable); });
    if (found == rest.end()) return std::nullopt;
    Axis axis = std::move(*found);
    rest.erase(found);
    return axis;
  };
  std::optional<Axis> channels = take(dims[staged.coordinates[0].carrier].index);
  if (!channels) return reject("rows are not contiguous");
  channels->index = substitute(channels->index, values);
  std::vector<std::pair<Axis, const Dim*>> walked;
  for (auto part = fused.parts.rbegin(); part != fused.parts.rend(); ++part) {
    const std::optional<Axis> axis = take(part->index);
    if (!axis && part->extent != 1) return reject("a pixel axis is broadcast");
    if (axis) walked.emplace_back(*axis, &*part);
  }
  if (walked.empty()) return reject("an axis is neither channels nor fused pixels");
  Axis images{0, 1, walked.back().first.stride * walked.back().first.extent};
  Expr first_image = 0;
  const auto is_tiled = [&](const TileCoordinate& c) { return uses(rest[0].index, dims[c.carrier].index); };
  if (walked.size() > 1 && walked.back().second->kind == Kind::Sample) {
    images = walked.back().first;
    walked.pop_back();
  } else if (rest.size() == 1 && fused.role == Role::M &&
             std::ranges::none_of(staged.coordinates, is_tiled)) {
    // The samples are not fused. An overhanging tile walks on into the next one, for results that are
    // dropped.
    images = rest.back();
    rest.pop_back();
    first_image = substitute(images.index, values);
  }
  if (!rest.empty()) return reject("an axis is neither channels nor fused pixels");
  if (walked.size() > 3) return reject("it has more than five axes");

  std::vector<Axis> axes{*channels};
  std::vector<Expr> coordinates{channels->index};
  std::vector<Expr> offsets;
  Im2col im2col{.pixels = static_cast<int>(box_part(staged, staged.layout.modes[1], kMaxPixels))};
  std::vector<int> steps{1};
  Expr position = values[fused.index];
  for (const auto& [axis, part] : walked) {
    const Result<PixelAxis> walk =
        plan_pixel_axis(axis, *part, position % part->extent, dims, values, static_cast<int>(walked.size()));
    if (!walk) return walk.rejection();
    position = position / part->extent;
    axes.push_back(axis);
    coordinates.push_back(walk->start);
    offsets.push_back(walk->offset);
    im2col.lower.push_back(walk->lower);
    im2col.upper.push_back(walk->upper);
    steps.push_back(walk->step);
  }
  axes.push_back(images);
  steps.push_back(1);
  coordinates.push_back(first_image + position);
  coordinates.insert(coordinates.end(), offsets.begin(), offsets.end());

  Result<TmaCopy> copy = start_copy(staged, axes, frame.target);
  if (!copy) return copy;
  if (evaluate(kMaxExtent < fused.extent) != 0) return reject("there are too many pixels");
  const int64_t row = staged.layout.modes[0].size;
  Layout outer;
  outer.append(1, pixels.extent / im2col.pixels, im2col.pixels);
  for (size_t i = 2; i < staged.layout.modes.size(); i++)
    outer.append(staged.layout.modes[i].dim, staged.layout.modes[i].size, staged.layout.modes[i].step);
  if (std::optional<Rejection> rejection = add_boxes(*copy, staged, outer, row * im2col.pixels, coordinates))
    return *rejection;
  copy->map.box = {static_cast<int>(row)};
  copy->map.steps = std::move(steps);
  copy->map.im2col = std::move(im2col);
  return copy;
}

}  // namespace convjit
