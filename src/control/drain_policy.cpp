#include "control/drain_policy.h"

#include <re2/re2.h>

#include <algorithm>

#include "base/encoding.h"
#include "base/format.h"
#include "model/catalogue.h"

namespace gpuvet {
namespace {

bool IsAmong(std::string_view id, std::initializer_list<std::string_view> selectors) {
  return AnySelects(selectors, id);
}

bool MayStillBeStarting(std::string_view id, const Snapshot& snapshot) {
  return snapshot.node.uptime_s &&
         *snapshot.node.uptime_s < snapshot.settings.thresholds.fabric_startup_seconds &&
         IsAmong(id, {"driver.not-loaded", "driver.error", "driver.no-library", "fabric", "nvlink.down", "ib",
                      "module.uvm", "device.files", "host.hung-mount", "site.script"});
}

bool Drains(const Finding& finding, const Snapshot& snapshot) {
  const DrainPolicy& policy = snapshot.settings.drain;
  const bool is_named = std::ranges::count(policy.findings, finding.id) > 0;
  if (finding.action == Action::kFixJob || MayStillBeStarting(finding.id, snapshot)) return false;
  // The hook's bare environment alone can cause this one.
  if (finding.id == "driver.no-library") return is_named;
  if (finding.severity == Severity::kFail) return AnySelects(policy.findings, finding.id);
  // A site that names a finding which never fails means its warning.
  const CatalogueEntry* entry = FindInCatalogue(finding.id);
  return is_named && finding.severity == Severity::kWarn &&
         (entry == nullptr || entry->severity == Severity::kWarn);
}

bool Passes(std::string_view id, const std::optional<PciAddress>& address, const Snapshot& snapshot,
            const Report& report) {
  const auto covers = [&](const auto& entry) {
    return Selects(entry.id, id) && (!entry.gpu || !address || address->SameDevice(entry.gpu->pci));
  };
  // A family of logged faults passes for this code whatever others the log has.
  if (IsAmong(id, {"xid", "sxid"})) return static_cast<bool>(snapshot.kernel_log);
  // These are raised or absent, and never pass.
  if (IsAmong(id, {"worker.stuck", "state.file"})) return true;
  // A warning, such as a fabric that is still starting, is no pass; a note is.
  const auto is_note = [&](const Finding& finding) {
    return covers(finding) && finding.severity == Severity::kInfo;
  };
  return std::ranges::any_of(report.passed, covers) || std::ranges::any_of(report.findings, is_note);
}

std::string WhyNotCured(std::string_view cause, bool acknowledged, const Snapshot& snapshot,
                        const Report& report) {
  const auto words = Words(cause);
  const std::string id(words.size() > 1 ? words[1] : "");
  if (id.empty() || !CheckSelector(id)) return "the reason names no finding";
  // A rule that the site has taken off its list holds no node.
  if (!AnySelects(snapshot.settings.drain.findings, id)) return {};
  std::optional<PciAddress> address;
  for (const std::string_view word : words) {
    if (!address && Contains(cause, " GPU "))
      address = PciAddress::Parse(ReplaceAll(ReplaceAll(word, "(", ""), ")", ""));
  }
  const bool is_listed = address && std::ranges::any_of(snapshot.gpus, [&](const Gpu& gpu) {
                           return address->SameDevice(gpu.id.pci);
                         });
  if (address && !is_listed && !acknowledged && !snapshot.settings.expect.gpus)
    return Format("the GPU at {} has gone", address->KernelForm());
  return Passes(id, is_listed ? address : std::nullopt, snapshot, report) ? "" : id + " has not passed";
}

}  // namespace

std::vector<Finding> DrainingFindings(const Snapshot& snapshot, const Report& report) {
  std::vector<Finding> findings = report.findings;
  std::erase_if(findings, [&](const Finding& finding) { return !Drains(finding, snapshot); });
  // A logged fault names the cause of what else is seen.
  std::ranges::stable_sort(findings, std::greater(), [](const Finding& finding) {
    return std::pair(finding.action == Action::kRepairHardware,
                     IsAmong(finding.id, {"xid", "sxid"}) && finding.id != "xid.154");
  });
  return findings;
}

bool IsTimeout(const Finding& finding) {
  // A worker can also be killed from outside.
  return IsAmong(finding.id, {"driver.hung", "gpu.hung", "driver.crashed", "gpu.crashed", "gpu.slow",
                              "worker.stuck", "leftover.stuck-process", "host.hung-mount"});
}

std::string ReasonFor(const std::vector<Finding>& findings) {
  constexpr size_t kLongestReason = 120;
  const Finding& first = findings.front();
  const std::string subject = first.gpu        ? " " + first.gpu->Label()
                              : first.nvswitch ? " NVSwitch " + first.nvswitch->KernelForm()
                                               : "";
  const std::string more = findings.size() > 1 ? Format(" and {} more", findings.size() - 1) : "";
  return Shorten(Printable(Format("{} {}{}{}", kReasonPrefix, first.id, subject, more)), kLongestReason);
}

bool IsOwnReason(std::string_view reason) {
  // Slurm adds its own words after a colon.
  static const RE2 kForm(
      R"(gpuvet: (reset in progress|[a-z0-9.-]+( (GPU|NVSwitch) \S+( \(\S+\))?)?( and \d+ more)?(; flapping)?))"
      R"(( : (?i:reboot [a-z ]+|not responding|node unexpectedly rebooted))*)");
  return RE2::FullMatch(re2::StringPiece(reason.data(), reason.size()), kForm);
}

std::string WhyStillDrained(const DrainRecord& drain, const Snapshot& snapshot, const Report& report) {
  const std::string& reason = drain.reason;
  if (const std::vector<Finding> findings = DrainingFindings(snapshot, report); !findings.empty())
    return findings[0].id + " fails";
  if (report.blind || !std::ranges::all_of(snapshot.gpus, &Gpu::ok)) return "not every GPU could be read";
  if (std::ranges::any_of(report.findings, [&](const Finding& finding) {
        return finding.severity != Severity::kInfo && MayStillBeStarting(finding.id, snapshot) &&
               AnySelects(snapshot.settings.drain.findings, finding.id);
      }))
    return "a service is still starting";
  if (reason.starts_with(kResetReason)) return {};
  if (!snapshot.settings.drain.resume) return "resuming is turned off";
  if (Contains(reason, kFlappingMark)) return "the node flaps";
  std::string why = WhyNotCured(reason, drain.acknowledged, snapshot, report);
  for (const std::string& cause : drain.causes) {
    if (why.empty()) why = WhyNotCured(cause, drain.acknowledged, snapshot, report);
  }
  return why;
}

int64_t MostDrained(const DrainPolicy& policy, int64_t nodes) {
  return std::max<int64_t>(1, nodes * policy.max_percent / 100);
}

}  // namespace gpuvet
