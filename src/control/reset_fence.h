#pragma once

#include <optional>

#include "control/history.h"
#include "control/notice.h"
#include "control/slurm.h"

namespace gpuvet {

// Keeps Slurm's new jobs off the node during a reset. It does nothing where Slurm does not run.
class ResetFence {
 public:
  // `node` is empty to find Slurm's name for this one.
  static Result<std::optional<ResetFence>> Find(const DrainPolicy& policy, const std::string& node);

  [[nodiscard]] const std::string& node() const { return node_; }
  // A job holds its GPUs whether or not it has opened them yet.
  [[nodiscard]] Result<TextMap> GpusOfJobs() const { return slurm_.GpusOfJobs(node_); }

  // A drain that is there already is left as it is.
  Status Raise(const Root& root, const Snapshot& snapshot, const Notice& notice);
  [[nodiscard]] bool has_drained() const { return has_drained_; }
  // Only if the drain is still the reset's own.
  Status Lower(const Root& root, const Notice& notice);

 private:
  ResetFence(Slurm slurm, std::string node) : slurm_(std::move(slurm)), node_(std::move(node)) {}

  Slurm slurm_;
  std::string node_;
  bool has_drained_ = false;
};

}  // namespace gpuvet
