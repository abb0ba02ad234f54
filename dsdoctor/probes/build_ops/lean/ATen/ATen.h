// Stands in for torch's header, which declares every operator. A name that is missing here is a compile error, and the
// op is then built the stock way.
#pragma once

#include <ATen/core/Tensor.h>
#ifdef __CUDACC__
#include <ATen/DeviceGuard.h>
#include <ATen/Dispatch.h>
#endif
#ifdef DSDOCTOR_MAKES_TENSORS
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#endif
