#pragma once

#include <vector>

#include "base/files.h"
#include "model/snapshot.h"

namespace gpuvet::host {

Node ReadNode(const Root& root);

// Fills in the name and user of each process that /proc knows.
void NameProcesses(const Root& root, std::vector<GpuProcess>& processes);

}  // namespace gpuvet::host
