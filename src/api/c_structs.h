// The C interface's structs as the C++ interface's values. What is malformed is an input error.
#pragma once

#include <array>
#include <string>

#include "convjit/convjit.h"
#include "convjit/convjit.hpp"
#include "problem/problem.h"
#include "support/error.h"

namespace convjit {

template <class T>
T& required(T* pointer, const char* field) {
  if (pointer == nullptr) fail_input("{} is null", field);
  return *pointer;
}

inline std::string text_of(const char* text) { return text != nullptr ? text : ""; }

Tensor tensor_from_c(const convjit_tensor& given, const std::string& field);
// The result, which may be null, refers to `tensor`.
void to_c(const Tensor& tensor, convjit_tensor* result);

Description description_of(const convjit_description* pointer);
Options options_of(const convjit_options* pointer);
Device device_of(const convjit_device_options* pointer);
SizeRange range_of(const convjit_size_range& given, const Tensor& src);
convjit_queue queue_of(const convjit_queue* pointer);

using SegmentAddresses = std::array<TensorAddress, size_t{2} * kMaxSegments>;

// The result refers to `segments`, since a run does not allocate.
Arguments arguments_of(const convjit_arguments* pointer, SegmentAddresses& segments);

}  // namespace convjit
