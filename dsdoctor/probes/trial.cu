// <functional> is where nvcc 11.5 breaks on gcc 11's library, which no version check refuses.
#include <functional>

__global__ void trial_kernel(float* values) { values[threadIdx.x] *= 2; }

void trial_launch(float* values) { trial_kernel<<<1, 1>>>(values); }
