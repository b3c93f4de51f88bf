#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "model/finding.h"

namespace gpuvet {

// What a finding means and what to do about it. In a fix, a line that begins "$ " is a command, "{gpu}"
// stands for the GPU as nvidia-smi takes it, and "{address}" for its PCI address as the kernel writes it.
struct CatalogueEntry {
  std::string_view id;
  Severity severity = Severity::kInfo;  // the worst that it can have
  Action action = Action::kNone;
  Confidence confidence = Confidence::kCertain;
  std::string_view title;
  std::string_view cause;
  std::vector<std::string_view> fix;
};

// Every check. The entries "xid" and "sxid" stand for their families, whose members are "xid.79" and so on.
std::span<const CatalogueEntry> Catalogue();
// Its two parts: the GPUs with their driver, and the rest of the node.
std::vector<CatalogueEntry> GpuEntries();
std::vector<CatalogueEntry> NodeEntries();
const CatalogueEntry* FindInCatalogue(std::string_view id);

// `id` must be in the catalogue. `detail` is added to the title.
Finding MakeFinding(std::string_view id, const std::optional<GpuId>& gpu, std::string_view detail = {});
Finding MakeFinding(const CatalogueEntry& entry, const std::optional<GpuId>& gpu,
                    std::string_view detail = {});

// A step of a fix, with its placeholders replaced.
std::string FillIn(std::string_view step, const GpuId& gpu);

// The entry for a value of the field recovery_action, which must not be zero.
CatalogueEntry RecoveryEntry(int64_t recovery_action);

// Whether `selector` is `id` itself or a family that it belongs to: "xid" selects "xid.79".
bool Selects(std::string_view selector, std::string_view id);
bool AnySelects(const auto& selectors, std::string_view id) {
  return std::ranges::any_of(selectors, [&](std::string_view selector) { return Selects(selector, id); });
}
// An error, with a suggestion, if `selector` selects nothing that exists.
Status CheckSelector(std::string_view selector);

// Steps that many fixes share.
namespace steps {
inline constexpr std::string_view kReadLog = "$ dmesg | grep NVRM";
inline constexpr std::string_view kDrain = "Let the GPU's jobs end, and keep new ones off it.";
inline constexpr std::string_view kReset = "$ gpuvet reset -i {gpu}";
inline constexpr std::string_view kDrainAndReboot = "Drain the node and reboot it.";
inline constexpr std::string_view kPowerCycle =
    "Drain the node and reboot it. If that does not help, switch its power off and on.";
inline constexpr std::string_view kReseat =
    "If it happens again, check the card's seating, power cables and cooling, then have it replaced.";
inline constexpr std::string_view kBugReport = "$ nvidia-bug-report.sh";
}  // namespace steps

}  // namespace gpuvet
