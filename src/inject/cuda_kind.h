#pragma once

#include <cstdint>

namespace gpuvet::inject {

// Recordings store these numbers. A memset counts as a copy.
enum class CudaKind : uint16_t { kCall, kKernel, kCopy, kCompile };

// Of the thread that the tracer adds to a job.
inline constexpr const char* kTracerThreadName = "gpuvet-tracer";

}  // namespace gpuvet::inject
