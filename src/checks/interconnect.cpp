#include "base/format.h"
#include "base/text.h"
#include "checks/rates.h"
#include "checks/subjects.h"

namespace gpuvet {
namespace {

// A link that trains again after power saving corrects a few.
constexpr int64_t kNotableCorrectedErrors = 100;

const std::vector<IbPort>* NeedPorts(NodeCase& one) {
  const auto* ports = one.Need(one.host.ib_ports);
  if (ports != nullptr && ports->empty()) one.Skip(kNoInfiniband);
  return ports;
}

void PortsDown(NodeCase& one) {
  const auto* ports = NeedPorts(one);
  if (ports == nullptr) return;
  const int64_t active = std::ranges::count_if(*ports, &IbPort::active);
  const auto expected = one.snapshot.settings.expect.ib_ports;
  if (expected && active >= *expected) return;
  if (expected)
    one.Raise(Severity::kFail,
              {"config", Format("Expected {}; there are {}", Count(*expected, "active port"), active)});
  for (const IbPort& port : *ports) {
    if (port.active() || (port.link_layer == "Ethernet" && !expected && active > 0)) continue;
    const bool was_up = std::ranges::any_of(port.errors, [](const IbCounter& counter) {
      return counter.name == "link_downed" && counter.value > 0;
    });
    const bool unmanaged = port.state == "INIT" || port.state == "ARMED";
    const Severity severity = active == 0 && (unmanaged || was_up)             ? Severity::kFail
                              : unmanaged || port.physical_state != "Disabled" ? Severity::kWarn
                                                                               : Severity::kInfo;
    one.Raise(severity, {port.name, Format("State {}, physical state {}", port.state, port.physical_state)});
  }
}

void Rates(NodeCase& one) {
  const auto* ports = NeedPorts(one);
  if (ports == nullptr) return;
  const auto by_site = one.snapshot.settings.expect.ib_rate_gbps;
  const auto best = std::ranges::max_element(
      *ports, {}, [](const IbPort& port) { return port.active() ? port.rate_gbps : 0; });
  const bool has_infiniband = std::ranges::count(*ports, "InfiniBand", &IbPort::link_layer) > 0;
  if (std::ranges::none_of(*ports, &IbPort::active)) one.Skip("no port is active");
  std::map<std::pair<std::string, std::string>, int64_t> fastest_of_kind;
  for (const IbPort& port : *ports) {
    int64_t& fastest = fastest_of_kind[{port.board, port.link_layer}];
    if (port.active()) fastest = std::max(fastest, port.rate_gbps.value_or(0));
  }
  for (const IbPort& port : *ports) {
    if (!port.active() || !port.rate_gbps || (has_infiniband && port.link_layer == "Ethernet")) continue;
    // Slower models beside the fabric's are for storage and management.
    const bool is_expected = port.board == best->board && by_site;
    const int64_t least_gbps = is_expected ? *by_site : fastest_of_kind[{port.board, port.link_layer}];
    if (*port.rate_gbps >= least_gbps) continue;
    one.Raise(is_expected ? Severity::kFail : Severity::kWarn,
              {port.name, Format("{} Gb/s, where {} {}", *port.rate_gbps,
                                 is_expected ? "the site expects" : "others have", least_gbps)});
  }
}

void RisingErrors(NodeCase& one) {
  const auto* ports = NeedPorts(one);
  if (ports == nullptr) return;
  for (const IbPort& port : *ports) {
    if (port.deltas.empty())
      one.Skip(port.errors.empty() ? port.name + " has no error counters" : kNeedsTwoSamples);
    for (const CounterDelta& delta : port.deltas) {
      const bool flapped =
          delta.field.starts_with("link_") && delta.increase > 0 && delta.interval_ms <= kHourMs;
      if (!flapped && !RisesFasterThan(&delta, one.snapshot.settings.thresholds.ib_errors_per_minute))
        continue;
      one.Raise(Severity::kWarn, {port.name, Format("{} rose by {} in {}", delta.field, delta.increase,
                                                    FormatSpan(FromMs(delta.interval_ms)))});
    }
  }
}

const std::vector<PciDevice>* NeedDevices(NodeCase& one) {
  return one.NeedGpus() ? one.Need(one.host.pci_devices) : nullptr;
}

void Aer(NodeCase& one) {
  const auto* devices = NeedDevices(one);
  if (devices == nullptr) return;
  bool counted = false;
  for (const PciDevice& device : *devices) {
    counted = counted || device.corrected_errors || device.uncorrectable_errors;
    if (!(device.uncorrectable_errors > 0) && !(device.corrected_errors >= kNotableCorrectedErrors)) continue;
    one.Raise(device.uncorrectable_errors > 0 ? Severity::kWarn : Severity::kInfo,
              {device.pci.KernelForm(),
               Format("{} uncorrectable and {} corrected errors since boot",
                      device.uncorrectable_errors.value_or(0), device.corrected_errors.value_or(0))});
  }
  if (counted) return;
  for (const KernelLine* line : one.Logged(LogTopic::kPcie)) {
    if (Contains(line->text, "PCIe Bus Error") || Contains(line->text, "error received"))
      one.Raise(Contains(line->text, "Uncorrect") ? Severity::kWarn : Severity::kInfo,
                {"kernel", line->text});
  }
  one.Skip("the kernel does not count PCIe errors here");
}

// Empty if peer-to-peer traffic is of no concern. Where GPUs have NVLink, only adapters use PCIe for it.
std::optional<Severity> PeerTrafficAtStake(NodeCase& one, const std::vector<PciDevice>& devices) {
  const bool has_adapter = one.host.ib_ports && !one.host.ib_ports->empty();
  const bool has_nvlink = std::ranges::any_of(
      one.snapshot.gpus, [](const Gpu& gpu) { return gpu["nvlinks_active"].integer() > 0; });
  if (one.host.system && one.host.system->virtual_machine) {
    one.Skip("this is a virtual machine, whose host decides");
  } else if (std::ranges::count_if(devices, &PciDevice::is_gpu) < 2 && !has_adapter) {
    one.Skip("one GPU alone has no peer");
  } else {
    return has_nvlink && !has_adapter ? Severity::kInfo : Severity::kWarn;
  }
  return std::nullopt;
}

void Acs(NodeCase& one) {
  const auto* devices = NeedDevices(one);
  const auto severity = devices != nullptr ? PeerTrafficAtStake(one, *devices) : std::nullopt;
  if (!severity) return;
  if (std::ranges::none_of(*devices, [](const PciDevice& device) { return device.acs.has_value(); }))
    return one.Skip("no bridge's config space could be read, which takes root");
  for (const PciDevice& device : *devices) {
    if (device.acs == true)
      one.Raise(*severity, {device.pci.KernelForm(), "This bridge redirects peer-to-peer traffic"});
  }
}

void Iommu(NodeCase& one) {
  const auto* devices = NeedDevices(one);
  const auto severity = devices != nullptr ? PeerTrafficAtStake(one, *devices) : std::nullopt;
  if (!severity) return;
  bool known = false;
  for (const PciDevice& device : *devices) {
    if (!device.is_gpu() || device.driver != "nvidia") continue;
    known = known || !device.iommu.empty();
    // Grace needs its SMMU.
    const std::string name = one.snapshot.GpuAt(device.pci).name;
    if (device.iommu.starts_with("DMA") && !Contains(name, " GH") && !Contains(name, " GB"))
      one.Raise(*severity, {device.pci.KernelForm(), "Its IOMMU group has the type " + device.iommu});
  }
  // Before Linux 5.11 a group does not give its type.
  const std::string options = one.host.system ? one.host.system->command_line : "";
  if (known || Contains(options, "iommu=pt") || Contains(options, "iommu=off") ||
      Contains(options, "iommu.passthrough=1"))
    return;
  if (Contains(options, "_iommu=on"))
    one.Raise(*severity, {"/proc/cmdline", "The IOMMU is on, without iommu=pt"});
  one.Skip("the GPUs are in no IOMMU group that gives its type");
}

constexpr auto kInterconnectChecks = std::to_array<NodeCheck>({{"ib.port-down", PortsDown},
                                                               {"ib.rate", Rates},
                                                               {"ib.errors", RisingErrors},
                                                               {"pcie.aer", Aer},
                                                               {"pcie.acs", Acs},
                                                               {"pcie.iommu", Iommu}});

}  // namespace

std::span<const NodeCheck> InterconnectChecks() { return kInterconnectChecks; }

}  // namespace gpuvet
