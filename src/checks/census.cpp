#include "checks/census.h"

#include <algorithm>

#include "base/text.h"

namespace gpuvet {
namespace {

bool IsListed(const Gpu& gpu) { return gpu.state != GpuState::kVanished; }

bool IsHidden(const PciBus& bus, const PciGpu& gpu, int64_t opened_gpus) {
  // NVML makes a GPU's device file if it can, so one that is absent from a restricted /dev was left out on
  // purpose.
  const bool restricted = !bus.whole_dev && (bus.confined || bus.has_device_files);
  switch (gpu.access) {
    case DeviceAccess::kAllowed: return false;
    case DeviceAccess::kDenied: return true;
    case DeviceAccess::kNoFile: return restricted;
    case DeviceAccess::kUnknown: break;
  }
  // Containers also mask the file that gives the minor number. Hidden, if no usable device file is left over.
  return (restricted || bus.confined) && bus.usable_device_files <= opened_gpus;
}

std::string WhyOutOfReach(const PciBus& bus, const PciGpu& gpu, int64_t opened_gpus) {
  const std::string& driver = gpu.kernel_driver;
  if (Contains(driver, "vfio") || driver == "pci-stub" || driver == "pciback")
    return "bound to " + driver + ", for a virtual machine";
  if (gpu.excluded) return "excluded by a parameter of the kernel module";
  if (driver == "nvidia" && IsHidden(bus, gpu, opened_gpus))
    return "hidden from this process by a job or container";
  return {};
}

// The same fault on all of several GPUs is one fault of the driver.
DriverState StateOfDriver(const Snapshot& snapshot) {
  if (snapshot.driver.state != DriverState::kOk) return snapshot.driver.state;
  const auto count = [&](GpuState state) { return std::ranges::count(snapshot.gpus, state, &Gpu::state); };
  const auto tried = std::ssize(snapshot.gpus) - count(GpuState::kNotRead) - count(GpuState::kDenied);
  if (tried > 1 && count(GpuState::kHung) == tried) return DriverState::kHung;
  if (tried > 1 && count(GpuState::kCrashed) == tried) return DriverState::kCrashed;
  return DriverState::kOk;
}

}  // namespace

const Census::OutOfReach* Census::Find(const GpuId& gpu) const {
  const auto found = std::ranges::find_if(
      out_of_reach, [&](const OutOfReach& entry) { return entry.gpu->pci.SameDevice(gpu.pci); });
  return found == out_of_reach.end() ? nullptr : &*found;
}

Census TakeCensus(const Snapshot& snapshot) {
  Census census{.driver = StateOfDriver(snapshot)};
  if (!snapshot.pci) return census;
  const auto opened = std::ranges::count_if(
      snapshot.gpus, [](const Gpu& gpu) { return IsListed(gpu) && gpu.state != GpuState::kDenied; });
  for (const PciGpu& on_bus : snapshot.pci->gpus) {
    const auto listed = std::ranges::find_if(
        snapshot.gpus, [&](const Gpu& gpu) { return IsListed(gpu) && on_bus.pci.SameDevice(gpu.id.pci); });
    const bool is_listed = listed != snapshot.gpus.end();
    // A container that has lost its devices still lists them, and gets only errors.
    if (is_listed && (listed->ok() || on_bus.access != DeviceAccess::kDenied)) continue;
    if (std::string reason = WhyOutOfReach(*snapshot.pci, on_bus, opened); !reason.empty()) {
      census.out_of_reach.push_back({&on_bus, std::move(reason)});
    } else if (!is_listed) {
      census.unaccounted.push_back(&on_bus);
    }
  }
  return census;
}

bool ShouldHaveGpus(const Snapshot& snapshot, const Census& census) {
  const auto in_reach = [&](const Gpu& gpu) { return census.Find(gpu.id) == nullptr; };
  // Saved nvidia-smi output has no bus, and comes from a machine that was thought to have a GPU.
  return !snapshot.pci.attempted() || !census.unaccounted.empty() ||
         std::ranges::any_of(snapshot.gpus, in_reach) ||
         snapshot.settings.expect.gpus.value_or(0) > std::ssize(census.out_of_reach);
}

std::string WhyNoGpus(const Snapshot& snapshot, const Census& census) {
  const bool expected = ShouldHaveGpus(snapshot, census);
  switch (census.driver) {
    case DriverState::kReleased: return "the driver is released (gpuvet release)";
    case DriverState::kNotRead: return Missing{.detail = snapshot.driver.detail}.Explain();
    case DriverState::kDenied: return "this process may not use the driver";
    case DriverState::kHung: return "the driver does not answer";
    case DriverState::kMismatch:
    case DriverState::kCrashed: return "the driver does not work";
    case DriverState::kOk:
      if (expected) return "the driver lists no GPU";
      break;
    case DriverState::kFailed:
      if (expected || census.out_of_reach.empty()) return "the driver does not work";
      break;
    case DriverState::kNoLibrary:
    case DriverState::kNotLoaded:
      if (expected) return "the driver does not work";
      break;
  }
  return census.out_of_reach.empty() ? "this machine has no NVIDIA GPU"
                                     : "every GPU is " + census.out_of_reach[0].reason;
}

std::string WhyUnread(const Snapshot& snapshot, const Census& census, const Gpu& gpu) {
  if (census.driver != DriverState::kOk) return WhyNoGpus(snapshot, census);
  if (const auto* entry = census.Find(gpu.id)) return entry->reason;
  switch (gpu.state) {
    case GpuState::kDenied: return "this process may not use the GPU";
    case GpuState::kStale: return "the GPU's last readings are too old";
    case GpuState::kNotRead:
    case GpuState::kSlow: return "the GPU was not read in time";
    default: return "the GPU cannot be read";
  }
}

}  // namespace gpuvet
