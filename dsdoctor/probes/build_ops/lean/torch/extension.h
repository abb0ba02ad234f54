// Stands in for torch's header, which brings in the whole C++ front end. These ops need only tensors, and their
// conversions from Python.
#pragma once

#include <torch/csrc/python_headers.h>

#include <ATen/ATen.h>
#include <torch/csrc/utils/pybind.h>
#ifdef DSDOCTOR_REGISTERS_OPERATORS
#include <torch/library.h>
#endif

#include <condition_variable>
#include <iostream>
#include <thread>

namespace torch {
using namespace at;
constexpr auto kFloat16 = at::kHalf;
constexpr auto kFloat32 = at::kFloat;
constexpr auto kUInt8 = at::kByte;
}  // namespace torch
