// Stands in for HIP's header on NVIDIA when HIP is not installed.
#pragma once
#ifdef __CUDACC__
#error "This source needs HIP's headers: set HIP_PATH to a HIP install for NVIDIA, or include <hitrun.h> instead."
#else
#include <hip_on_cuda.h>
#endif
