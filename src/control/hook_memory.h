#pragma once

#include <string>
#include <vector>

#include "base/fd.h"
#include "control/notice.h"
#include "model/finding.h"
#include "model/snapshot.h"

// What hooks and resets tell each other through the run and state folders.
namespace gpuvet {

// Drops each timeout, unless the run before saw it too. `began_ms` is this run's start, since boot.
std::vector<Finding> Confirmed(std::vector<Finding> findings, const Snapshot& snapshot,
                               const std::string& node, int64_t began_ms, const Notice& notice);

// The reason has room for one finding. The others must pass too before the drain is lifted, so they are kept
// here.
void RememberCauses(const std::string& node, const std::vector<Finding>& findings, bool is_new_drain,
                    const Notice& notice);
std::vector<std::string> RememberedCauses(const std::string& node);

// While it lives, hooks keep jobs off the node and leave its state alone.
class ResetMark {
 public:
  static Result<ResetMark> Take();
  static bool IsSet();

 private:
  explicit ResetMark(Fd file) : file_(std::move(file)) {}
  Fd file_;
};

}  // namespace gpuvet
