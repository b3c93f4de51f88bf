#pragma once

#include <string>
#include <string_view>

namespace gpuvet {

// "1.25 TFLOP/s", "48.2 GB/s", "12.0 ms". The unit "ratio" is left out.
std::string FormatAmount(double value, std::string_view unit);

}  // namespace gpuvet
