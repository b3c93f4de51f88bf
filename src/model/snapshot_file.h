#pragma once

#include <string>
#include <string_view>

#include "model/snapshot.h"

namespace gpuvet {

std::string WriteSnapshot(const Snapshot& snapshot);
Result<Snapshot> ReadSnapshot(std::string_view json_text);

}  // namespace gpuvet
