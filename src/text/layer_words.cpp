#include "text/layer_words.h"

#include "problem/validate.h"
#include "support/error.h"
#include "text/descriptor.h"

namespace convjit {

std::vector<std::string> layer_words(Problem layer, const std::vector<int64_t>& output_padding,
                                     std::vector<std::string> options) {
  for (size_t i = 0; i < layer.axes.size(); ++i) {
    SpatialAxis& axis = layer.axes[i];
    const int64_t growth = layer.transposed ? output_padding[i] : 0;
    if (growth < 0 || growth > kMaxStep || axis.pad < -kMaxStep)
      fail_input("the padding {} or the output padding {} is out of range", axis.pad, growth);
    axis.output = output_size(axis, axis.pad - growth, layer.transposed, axis_letter(i, layer.axes.size()));
  }
  validate_geometry(layer);
  options.insert(options.begin(), layer.transposed ? "--deconv" : "--conv");
  options.push_back(descriptor_text(layer));
  return options;
}

std::string framework_weights_tag(const Problem& layer, bool channels_last) {
  if (!layer.transposed) return channels_last ? "ohwi" : "oihw";
  return format("{}{}", layer.groups > 1 ? "g" : "", channels_last ? "ihwo" : "iohw");
}

}  // namespace convjit
