#include "control/reset_fence.h"

#include "base/folders.h"
#include "control/drain_policy.h"

namespace gpuvet {

Result<std::optional<ResetFence>> ResetFence::Find(const DrainPolicy& policy, const std::string& node) {
  if (node.empty() && EnvironmentOr("SLURMD_NODENAME", "").empty() && FindSlurmd() == 0)
    return std::optional<ResetFence>();
  const Result<Slurm> slurm = Slurm::Find(policy);
  if (!slurm) return slurm.error();
  return std::optional(ResetFence(*slurm, node.empty() ? slurm->OwnName() : node));
}

Status ResetFence::Raise(const Root& root, const Snapshot& snapshot, const Notice& notice) {
  const Result<SlurmNode> node = slurm_.Node(node_);
  if (!node) return node.error();
  // With a reason and no drain, it is down, and takes no jobs either.
  if (node->drained || !node->reason.empty()) return Ok();
  const std::string reason(kResetReason);
  const std::string file = KeepSnapshot(snapshot, notice);
  has_drained_ = true;  // also where the answer is lost
  if (Status drained = slurm_.Drain(node_, reason); !drained) return drained;
  if (const Status stored = RecordEvent(root, {Event::kDrain, node_, reason, file}); !stored)
    notice(stored.error().message);
  return Ok();
}

Status ResetFence::Lower(const Root& root, const Notice& notice) {
  const Result<SlurmNode> node = slurm_.Node(node_);
  if (!node) return node.error();
  if (!node->drained || node->reason != kResetReason) return Ok();
  if (Status lifted = slurm_.Undrain(node_); !lifted) return lifted;
  if (const Status stored = RecordEvent(root, {Event::kResume, node_, "the reset is over"}); !stored)
    notice(stored.error().message);
  return Ok();
}

}  // namespace gpuvet
