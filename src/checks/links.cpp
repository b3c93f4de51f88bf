#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "checks/rates.h"
#include "checks/subjects.h"

namespace gpuvet {
namespace {

constexpr int64_t kIdlePerformanceState = 5;

// The link's speed is never judged: it drops whenever the GPU idles.
void PcieWidth(GpuCase& one) {
  const auto width = one.Need("pcie_width").integer();
  const auto by_site = one.snapshot.settings.expect.pcie_width;
  const auto expected = by_site ? by_site : one.Need("pcie_max_width").integer();
  if (!width || !expected || *width >= *expected) return;
  const auto generation = one.gpu["pcie_generation"].integer();
  const bool saves_power = generation && generation < one.gpu["pcie_max_generation"].integer() &&
                           one.gpu["performance_state"].integer() >= kIdlePerformanceState;
  Finding& finding =
      one.Raise({"pcie_width", "pcie_max_width", "pcie_generation"}, Format("x{} of x{}", *width, *expected));
  if (saves_power) finding.severity = Severity::kInfo;
  if (by_site) finding.confidence = Confidence::kLikely;
}

Evidence Describe(const GpuCase& one, Field field) {
  const CounterDelta& delta = *one.gpu.DeltaOf(field);
  return {one.snapshot.origin, Format("{}: {} more in {}", field.info().label, delta.increase,
                                      FormatSpan(FromMs(delta.interval_ms)))};
}

void PcieReplays(GpuCase& one) {
  one.Need("pcie_replays");
  const CounterDelta* delta = one.gpu.DeltaOf("pcie_replays");
  if (delta == nullptr) return one.Skip(kNeedsTwoSamples);
  if (RisesFasterThan(delta, one.thresholds().pcie_replays_per_minute))
    one.Raise({}).evidence = {Describe(one, "pcie_replays")};
}

void NvlinkErrors(GpuCase& one) {
  std::vector<Evidence> evidence;
  bool compared = false;
  for (const Field field : std::array<Field, 4>{"nvlink_recoveries", "nvlink_replays", "nvlink_flit_errors",
                                                "nvlink_data_errors"}) {
    const CounterDelta* delta = one.gpu.DeltaOf(field);
    if (delta == nullptr) continue;
    compared = true;
    const bool recovered_lately =
        field == Field("nvlink_recoveries") && delta->increase > 0 && delta->interval_ms <= kHourMs;
    if (recovered_lately || RisesFasterThan(delta, one.thresholds().nvlink_errors_per_minute))
      evidence.push_back(Describe(one, field));
  }
  if (!evidence.empty()) one.Raise({}).evidence = evidence;
  if (!compared && one.Need("nvlink_recoveries").has_value()) one.Skip(kNeedsTwoSamples);
}

// Many healthy GPUs have inactive links: a card without its bridge, or a model that wires only some.
void NvlinksDown(GpuCase& one) {
  const Gpu& gpu = one.gpu;
  const auto active = one.Need("nvlinks_active").integer();
  if (!active) return;
  if (gpu["mig_mode"].integer() == 1) return one.Skip("MIG mode turns NVLink off");
  const auto raise = [&](Severity severity, Confidence confidence, const std::string& detail) {
    Finding& finding =
        one.Raise({"nvlinks_active", "nvlinks_inactive"}, Format("{} active{}", *active, detail));
    finding.severity = severity;
    finding.confidence = confidence;
    if (severity == Severity::kInfo) finding.action = Action::kNone;
  };
  if (const auto expected = one.snapshot.settings.expect.nvlinks) {
    if (*active < *expected) raise(Severity::kFail, Confidence::kCertain, Format(", {} expected", *expected));
    return;
  }
  int64_t most = 0;
  for (const Gpu& peer : one.snapshot.gpus) {
    if (peer.id.name == gpu.id.name) most = std::max(most, peer["nvlinks_active"].integer().value_or(0));
  }
  const bool wired_alike = Contains(gpu.id.name, "SXM") || gpu["fabric_state"].has_value() ||
                           (one.snapshot.pci && one.snapshot.pci->nvswitches > 0);
  if (*active < most && (wired_alike || *active > 0)) {
    raise(wired_alike ? Severity::kFail : Severity::kWarn, Confidence::kLikely,
          Format(", {} on another GPU", most));
  } else if (most == 0 && wired_alike) {
    // A cloud machine with one GPU of a board has its links switched off.
    raise(one.snapshot.gpus.size() > 1 ? Severity::kWarn : Severity::kInfo, Confidence::kPossible,
          ", and none on any other GPU");
  } else if (*active > 0 && !gpu["nvlinks_inactive"].text().value_or("").empty()) {
    raise(Severity::kInfo, Confidence::kPossible, ", which may be by design");
  }
}

void FabricReady(GpuCase& one) {
  const auto state = one.Need("fabric_state").text();
  if (!state) return;
  if (*state == "completed") {
    if (one.Need("fabric_status").text().value_or("success") != "success")
      one.Raise({"fabric_state", "fabric_status"});
    return;
  }
  if (*state != "not started" && *state != "in progress")
    return one.Skip("the fabric is in a state that this version does not know");
  const auto uptime_s = one.snapshot.node.uptime_s;
  Finding& finding = one.Raise({"fabric_state"});
  if (uptime_s && *uptime_s < one.thresholds().fabric_startup_seconds) finding.severity = Severity::kWarn;
}

void FabricHealth(GpuCase& one) {
  const auto health = one.Need("fabric_health").text();
  if (health && *health != "healthy")
    one.Raise({"fabric_health"}).severity = *health == "unhealthy" ? Severity::kFail : Severity::kWarn;
}

constexpr auto kLinkChecks = std::to_array<GpuCheck>({{"pcie.width", PcieWidth},
                                                      {"pcie.replays", PcieReplays},
                                                      {"nvlink.down", NvlinksDown},
                                                      {"nvlink.errors", NvlinkErrors},
                                                      {"fabric.not-ready", FabricReady},
                                                      {"fabric.unhealthy", FabricHealth}});

}  // namespace

std::span<const GpuCheck> LinkChecks() { return kLinkChecks; }

}  // namespace gpuvet
