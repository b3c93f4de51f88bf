#pragma once

#include <string>

#include "model/finding.h"
#include "model/snapshot.h"

namespace gpuvet {

// The exporter's front page. It needs no outside asset, and shows no process and no log line.
std::string RenderPage(const Snapshot& snapshot, const Report& report);

}  // namespace gpuvet
