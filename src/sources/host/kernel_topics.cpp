#include "sources/host/kernel_topics.h"

#include <algorithm>

#include "base/text.h"

namespace gpuvet::host {
namespace {

constexpr int64_t kMostLinesOfTopic = 40;

struct Marker {
  LogTopic topic;
  std::string_view start;  // of the message, since users can get text of their own into its middle
  std::string_view part = {};
};

constexpr auto kMarkers = [] {
  using enum LogTopic;
  // clang-format off
  return std::to_array<Marker>({
      {kModuleSigning, "Loading of unsigned module is rejected"}, {kModuleSigning, "Loading of module with unavailable key"},
      {kModuleSigning, "Lockdown: ", "unsigned module"}, {kModuleSigning, "PKCS#7 signature not signed"},
      {kOomKill, "Out of memory: Kill"}, {kOomKill, "Memory cgroup out of memory: Kill"},
      {kMachineCheck, "mce: [Hardware Error]"}, {kMachineCheck, "[Hardware Error]"}, {kMachineCheck, "{", "[Hardware Error]"},
      {kMachineCheck, "mce: Uncorrected"}, {kMachineCheck, "EDAC ", " CE "}, {kMachineCheck, "EDAC ", " UE "},
      {kMachineCheck, "Memory failure: "},
      {kPcie, "pcieport ", "AER: "}, {kPcie, "pcieport ", "DPC: "}, {kPcie, "pcieport ", "Link Down"},
      {kPcie, "", "PCIe Bus Error"}, {kPcie, "pci ", "available PCIe bandwidth"}, {kPcie, "DMAR: ", "fault"},
      {kPcie, "", "AMD-Vi: Event logged"}, {kPcie, "iommu: Default domain"},
      {kDriver, "NVRM: "}, {kDriver, "nvidia"}, {kDriver, "nouveau"},
      {kNetwork, "mlx5_core ", "ink "}, {kNetwork, "mlx5_core ", "error"}, {kNetwork, "mlx5_core ", "failed"},
      {kNetwork, "infiniband "}, {kNetwork, "hfi1 "}, {kNetwork, "nfs: server "}, {kNetwork, "LustreError: "},
      {kStall, "INFO: task ", "blocked for"}, {kStall, "watchdog: BUG"}, {kStall, "rcu: INFO: "}, {kStall, "BUG: "},
      {kStall, "", " segfault at "},
  });
  // clang-format on
}();

}  // namespace

std::optional<LogTopic> TopicOf(std::string_view message) {
  const auto* marker = std::ranges::find_if(kMarkers, [&](const Marker& candidate) {
    return message.starts_with(candidate.start) && Contains(message, candidate.part);
  });
  if (marker == kMarkers.end()) return std::nullopt;
  // These begin with the program's name, or end with its file's, which its user chose.
  if (Contains(message, " invoked oom-killer")) return std::nullopt;
  const bool is_crash = Contains(message, " segfault at ") || message.starts_with("traps: ");
  return is_crash ? LogTopic::kStall : marker->topic;
}

void KeepKernelLine(KernelLine line, std::vector<KernelLine>& lines) {
  if (std::ranges::count(lines, line.topic, &KernelLine::topic) >= kMostLinesOfTopic)
    lines.erase(std::ranges::find(lines, line.topic, &KernelLine::topic));
  lines.push_back(std::move(line));
}

}  // namespace gpuvet::host
