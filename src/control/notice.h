#pragma once

#include <functional>
#include <string_view>

#include "base/files.h"

namespace gpuvet {

// Tells the user something that stops nothing.
using Notice = std::function<void(std::string_view)>;

// Dropped if the system's logger is not there or does not keep up.
void ToSyslog(const Root& root, std::string_view message);

}  // namespace gpuvet
