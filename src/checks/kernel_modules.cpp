#include "base/format.h"
#include "base/text.h"
#include "checks/subjects.h"

namespace gpuvet {
namespace {

const DriverStack* NeedLoadedModule(NodeCase& one) {
  if (!one.NeedGpus() || one.Need(one.host.system) == nullptr) return nullptr;
  if (one.HasModule("nvidia")) return one.Need(one.host.stack);
  one.Skip("the kernel does not list the nvidia module");
  return nullptr;
}

// Beside working GPUs it may only run the console.
void Nouveau(NodeCase& one) {
  const PciBus* bus = one.NeedGpus() ? one.Need(one.snapshot.pci) : nullptr;
  if (bus == nullptr) return;
  const bool driver_has_some = std::ranges::count(bus->gpus, "nvidia", &PciGpu::kernel_driver) > 0;
  for (const PciGpu& gpu : bus->gpus) {
    if (gpu.kernel_driver != "nouveau") continue;
    const bool like_a_working_one = std::ranges::any_of(bus->gpus, [&](const PciGpu& other) {
      return other.kernel_driver == "nvidia" && other.device_id == gpu.device_id;
    });
    one.Raise(driver_has_some && gpu.display_class && !like_a_working_one ? Severity::kInfo : Severity::kFail,
              {"PCI bus", Format("The GPU at {} is bound to nouveau", gpu.pci.KernelForm())});
  }
  if (one.HasModule("nouveau") && !driver_has_some)
    one.Raise(Severity::kWarn, {"/proc/modules", "nouveau is loaded"});
}

void SecureBoot(NodeCase& one) {
  const System* system = one.NeedGpus() ? one.Need(one.host.system) : nullptr;
  if (system == nullptr || one.census.driver == DriverState::kOk || !one.snapshot.node.module_version.empty())
    return;
  for (const KernelLine* line : one.Logged(LogTopic::kModuleSigning))
    one.Raise(Severity::kFail, {"kernel", line->text});
  if (!system->secure_boot) return one.Skip("the firmware does not say whether Secure Boot is on");
  if (!*system->secure_boot) return;
  Finding& finding =
      one.Raise(Severity::kWarn, {"EFI", "Secure Boot is on, and the nvidia module is not loaded"});
  if (finding.severity != Severity::kFail) finding.confidence = Confidence::kPossible;
}

void Uvm(NodeCase& one) {
  const DriverStack* stack = NeedLoadedModule(one);
  if (stack == nullptr || one.HasModule("nvidia_uvm")) return;
  const bool loads_on_demand = stack->has_nvidia_modprobe && !one.InContainer();
  one.Raise(loads_on_demand ? Severity::kWarn : Severity::kFail,
            {"/proc/modules",
             Format("nvidia_uvm is not loaded{}", loads_on_demand ? "" : ", and a job cannot load it")});
}

void Peermem(NodeCase& one) {
  const DriverStack* stack = NeedLoadedModule(one);
  const auto* ports = stack != nullptr ? one.Need(one.host.ib_ports) : nullptr;
  if (ports == nullptr) return;
  if (ports->empty()) return one.Skip(kNoInfiniband);
  if (one.HasModule("nvidia_peermem") || one.HasModule("nv_peer_mem")) return;
  if (stack->open_module) return one.Skip("the open kernel module can use DMA-BUF in its place");
  one.Raise(Severity::kInfo, {"/proc/modules", "Neither nvidia_peermem nor nv_peer_mem is loaded"});
}

void NextKernel(NodeCase& one) {
  const DriverStack* stack =
      one.NeedGpus() && one.Need(one.host.system) != nullptr ? one.Need(one.host.stack) : nullptr;
  if (stack == nullptr) return;
  if (stack->kernels.empty()) return one.Skip("no installed kernel was found");
  const InstalledKernel& newest = stack->kernels.back();
  if (newest.has_nvidia) return;
  const auto running =
      std::ranges::find(stack->kernels, one.host.system->kernel_release, &InstalledKernel::release);
  if (running != stack->kernels.end() ? !running->has_nvidia
                                      : std::ranges::none_of(stack->kernels, &InstalledKernel::has_nvidia))
    return one.Skip("the running kernel's driver is not in /lib/modules either");
  one.Raise(Severity::kWarn, {"/lib/modules", Format("{} has no nvidia module", newest.release)},
            newest.release);
}

void DeviceFiles(NodeCase& one) {
  const DriverStack* stack = one.NeedGpus() ? one.Need(one.host.stack) : nullptr;
  if (stack == nullptr) return;
  const bool driver_made_them =
      one.HasModule("nvidia") || !one.snapshot.node.module_version.empty() ||
      std::ranges::count(stack->device_files, "/dev/nvidiactl", &DeviceFile::path) > 0;
  if (!driver_made_them) return one.Skip("the kernel does not list the nvidia module");
  for (const DeviceFile& file : stack->device_files) {
    // Container engines put /dev/null in place of a GPU that they hide.
    if (!file.expected.empty() && file.device != file.expected && !one.InContainer()) {
      one.Raise(Severity::kFail,
                {file.path, Format("It is {}, and should be device {}",
                                   file.device.empty() ? "no device" : file.device, file.expected)});
    }
    const bool is_plain_copy = file.device.empty() && file.mode == "0644";
    if (!file.mode.ends_with('6') && !file.mode.ends_with('7') && !is_plain_copy)
      one.Raise(Severity::kWarn,
                {file.path, Format("Its mode is {}, so ordinary users cannot open it", file.mode)});
  }
  // The driver's first user makes them.
  if (stack->device_files.empty()) return one.Skip("no device file was found");
  for (const std::string_view path : {"/dev/nvidiactl", "/dev/nvidia-uvm"}) {
    const bool is_due = path == "/dev/nvidiactl" ||
                        (one.HasModule("nvidia_uvm") && (!stack->has_nvidia_modprobe || one.InContainer()));
    if (is_due && std::ranges::count(stack->device_files, path, &DeviceFile::path) == 0)
      one.Raise(Severity::kWarn, {std::string(path), "It is missing"});
  }
}

constexpr auto kModuleChecks = std::to_array<NodeCheck>({{"module.nouveau", Nouveau},
                                                         {"module.secure-boot", SecureBoot},
                                                         {"module.uvm", Uvm},
                                                         {"module.peermem", Peermem},
                                                         {"module.next-kernel", NextKernel},
                                                         {"device.files", DeviceFiles}});

}  // namespace

std::span<const NodeCheck> ModuleChecks() { return kModuleChecks; }

}  // namespace gpuvet
