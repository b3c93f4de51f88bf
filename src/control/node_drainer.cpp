#include "control/node_drainer.h"

#include <algorithm>

#include "base/format.h"
#include "control/drain_policy.h"
#include "control/hook_memory.h"

namespace gpuvet {
namespace {

// Older drains are no overshoot, even if the limit has been lowered since.
constexpr int64_t kOvershootSeconds = 600;
constexpr int64_t kMsPerHour = 3'600'000;

bool IsOurs(const SlurmNode& node) { return IsOwnReason(node.reason); }

bool IsDrainedForFault(const SlurmNode& node) {
  return node.drained && node.reason.starts_with(kReasonPrefix) && !node.reason.starts_with(kResetReason);
}

bool IsFresh(const SlurmNode& node) {
  return UnixTimeMs() / 1000 - node.reason_at_unix_s < kOvershootSeconds;
}

// Since it was drained. Slurm's stamp alone will not do: a change of the reason renews it.
bool IsAcknowledged(const SlurmNode& node) {
  bool is_drained = false;
  bool acknowledged = false;
  for (const Event& event : LoadHistory().value_or({})) {
    if (event.kind == Event::kAck) {
      acknowledged = is_drained || event.at_unix_ms / 1000 >= node.reason_at_unix_s;
    } else if (event.node == node.name && (event.kind == Event::kDrain || event.kind == Event::kResume)) {
      is_drained = event.kind == Event::kDrain;
      acknowledged = false;
    }
  }
  return acknowledged;
}

}  // namespace

void HookRun::Record(const char* kind, const std::string& why, const std::string& snapshot_file) const {
  if (const Status stored = RecordEvent(root, {kind, node, why, snapshot_file, "hook " + hook}); !stored)
    notice(stored.error().message);
}

bool HookRun::WasLastDrained() const {
  bool drained = false;
  for (const Event& event : LoadHistory().value_or({})) {
    if (event.node == node && (event.kind == Event::kDrain || event.kind == Event::kResume))
      drained = event.kind == Event::kDrain;
  }
  return drained;
}

bool NodeDrainer::Flaps() const {
  const int64_t since_ms = UnixTimeMs() - policy_.flap_hours * kMsPerHour;
  const auto earlier = std::ranges::count_if(LoadHistory().value_or({}), [&](const Event& event) {
    return event.node == run_.node && event.kind == Event::kDrain && event.at_unix_ms >= since_ms &&
           !event.why.starts_with(kResetReason);
  });
  return policy_.flap_drains > 0 && earlier + 1 >= policy_.flap_drains;
}

// Every node sorts them alike, so the same ones stay. Each undoes only its own: Slurm would drain again a
// node that another had undrained just as its prolog failed.
Result<bool> NodeDrainer::UndoIfExcess() {
  const Result<std::vector<SlurmNode>> nodes = slurm_.AllNodes();
  if (!nodes) return nodes.error();
  const auto own = std::ranges::find(*nodes, run_.node, &SlurmNode::name);
  if (own == nodes->end() || !IsDrainedForFault(*own)) return true;
  const int64_t most = MostDrained(policy_, std::ssize(*nodes));
  const auto earlier = std::ranges::count_if(*nodes, [&](const SlurmNode& other) {
    return IsDrainedForFault(other) &&
           std::tie(other.reason_at_unix_s, other.name) < std::tie(own->reason_at_unix_s, own->name);
  });
  if (earlier < most || !IsOurs(*own)) return false;
  if (const Status lifted = slurm_.Undrain(run_.node); !lifted) return lifted.error();
  const std::string why =
      Format("the drain was past the limit of {} (drain.max_percent)", Count(most, "node"));
  run_.notice(Format("{} is undrained: {}", run_.node, why));
  run_.Record(Event::kResume, why);
  return true;
}

Result<bool> NodeDrainer::KeepDrained(const SlurmNode& node, const std::vector<Finding>& findings) {
  if (run_.dry_run) return true;
  RememberCauses(run_.node, findings, false, run_.notice);
  if (IsFresh(node) && UndoIfExcess().value_or(false)) return false;
  const bool still_holds = std::ranges::any_of(
      findings, [&](const Finding& one) { return node.reason.starts_with(ReasonFor({one})); });
  if (still_holds || !IsOurs(node) || run_.hook == "slurm-prolog") return true;
  const std::string reason =
      Format("{}{}", ReasonFor(findings), Contains(node.reason, kFlappingMark) ? kFlappingMark : "");
  const Status renamed = slurm_.Drain(run_.node, reason);
  run_.notice(renamed ? Format("{} now has the reason {}", run_.node, reason) : renamed.error().message);
  return true;
}

Result<bool> NodeDrainer::Drain(const std::vector<Finding>& findings) {
  const Result<SlurmNode> node = slurm_.Node(run_.node);
  if (!node) return node.error();
  if (IsDrainedForFault(*node)) return KeepDrained(*node, findings);
  std::string reason = ReasonFor(findings);
  if (!node->reason.empty() && !IsOurs(*node)) {
    run_.notice(Format("{} keeps the reason that it has ({}), and not {}", run_.node, node->reason, reason));
    return false;
  }
  const Result<std::vector<SlurmNode>> all = slurm_.AllNodes();
  if (!all) return all.error();
  const int64_t most = MostDrained(policy_, std::ssize(*all));
  const auto now = std::ranges::find(*all, run_.node, &SlurmNode::name);
  if (now != all->end() && now->reason != node->reason) return IsDrainedForFault(*now);
  if (std::ranges::count_if(*all, IsDrainedForFault) >= most) {
    run_.notice(Format("{} is not drained for {}: the limit of {} is reached (drain.max_percent)", run_.node,
                       reason, Count(most, "node")));
    return false;
  }
  if (Flaps()) reason += kFlappingMark;
  if (run_.dry_run) {
    run_.notice(Format("dry run: would drain {} with the reason {}", run_.node, reason));
    return false;
  }
  const std::string file = KeepSnapshot(snapshot_, run_.notice);
  if (const Status drained = slurm_.Drain(run_.node, reason); !drained) return drained.error();
  run_.Record(Event::kDrain, reason, file);
  RememberCauses(run_.node, findings, true, run_.notice);
  // Slurm stamps a drain to the second. After that one, no other can come before it.
  SleepFor(1s);
  return !UndoIfExcess().value_or(false);
}

Status NodeDrainer::ResumeIfCured(const Report& report) {
  const Result<SlurmNode> node = slurm_.Node(run_.node);
  if (!node) return node.error();
  // A reset can have begun since this run did.
  if (!node->drained || !IsOurs(*node) || ResetMark::IsSet()) return Ok();
  const bool acknowledged = IsAcknowledged(*node);
  if (const std::string why =
          WhyStillDrained({node->reason, RememberedCauses(run_.node), acknowledged}, snapshot_, report);
      !why.empty()) {
    run_.notice(Format("{} stays drained: {}", run_.node, why));
    return Ok();
  }
  if (run_.dry_run) {
    run_.notice(Format("dry run: would resume {}", run_.node));
    return Ok();
  }
  if (Status lifted = slurm_.Undrain(run_.node); !lifted) return lifted;
  RememberCauses(run_.node, {}, true, run_.notice);
  run_.Record(Event::kResume, "cured of " + node->reason);
  return Ok();
}

}  // namespace gpuvet
