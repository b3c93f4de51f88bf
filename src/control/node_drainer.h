#pragma once

#include "control/history.h"
#include "control/notice.h"
#include "control/slurm.h"
#include "model/finding.h"

namespace gpuvet {

// One run of a hook on one node.
struct HookRun {
  std::string hook;
  std::string node;
  Root root;
  bool dry_run = false;
  Notice notice;

  // Trouble is told, and stops nothing.
  void Record(const char* kind, const std::string& why, const std::string& snapshot_file = {}) const;
  // By the history.
  [[nodiscard]] bool WasLastDrained() const;
};

// Drains and resumes one Slurm node, within the site's policy.
class NodeDrainer {
 public:
  NodeDrainer(const HookRun& run, const Slurm& slurm, const Snapshot& snapshot)
      : run_(run), slurm_(slurm), snapshot_(snapshot), policy_(snapshot.settings.drain) {}

  // Returns whether the node is now drained by gpuvet.
  Result<bool> Drain(const std::vector<Finding>& findings);
  Status ResumeIfCured(const Report& report);

 private:
  // Returns whether the node's drain is undone.
  Result<bool> UndoIfExcess();
  Result<bool> KeepDrained(const SlurmNode& node, const std::vector<Finding>& findings);
  [[nodiscard]] bool Flaps() const;

  const HookRun& run_;
  const Slurm& slurm_;
  const Snapshot& snapshot_;
  const DrainPolicy& policy_;
};

}  // namespace gpuvet
