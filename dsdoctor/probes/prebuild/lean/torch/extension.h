// Stands in for torch's header, which brings in the whole C++ front end. Ops that use it need only tensors and their
// conversions from Python. A name that is missing here is a compile error, and the op is then built the stock way.
#pragma once

#include <torch/csrc/python_headers.h>

#ifdef DSDOCTOR_WITH_OPERATORS
#include <torch/library.h>
#include <torch/types.h>
#else
#include <ATen/core/Tensor.h>

namespace torch {
using namespace at;
constexpr auto kFloat16 = at::kHalf;
constexpr auto kFloat32 = at::kFloat;
constexpr auto kUInt8 = at::kByte;
}  // namespace torch
#endif

#include <torch/csrc/utils/pybind.h>

#include <condition_variable>
#include <iostream>
#include <thread>
