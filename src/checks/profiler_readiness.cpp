#include "base/format.h"
#include "base/text.h"
#include "checks/subjects.h"

namespace gpuvet {
namespace {

void SysctlAtMost(NodeCase& one, const std::string& name, int64_t highest) {
  const System* system = one.Need(one.host.system);
  if (system == nullptr) return;
  const auto value = ParseInt(ValueIn(system->sysctls, name));
  if (!value) return one.Skip("the kernel has no " + name);
  if (*value > highest) one.Raise(Severity::kInfo, {"sysctl", Format("{} = {}", name, *value)});
}

void PerfEvents(NodeCase& one) { SysctlAtMost(one, "kernel.perf_event_paranoid", 2); }
void Ptrace(NodeCase& one) { SysctlAtMost(one, "kernel.yama.ptrace_scope", 0); }

void CounterPermission(NodeCase& one) {
  const DriverStack* stack = one.NeedGpus() ? one.Need(one.host.stack) : nullptr;
  if (stack == nullptr) return;
  const std::string restricted = ValueIn(stack->module_parameters, "RmProfilingAdminOnly");
  if (restricted.empty()) return one.Skip("the kernel module's parameters are not known");
  if (restricted != "0")
    one.Raise(Severity::kInfo, {"/proc/driver/nvidia/params", "RmProfilingAdminOnly: " + restricted});
}

void CounterOwner(NodeCase& one) {
  const ProcessTable* table = one.Need(one.host.processes);
  if (table == nullptr) return;
  for (const HostProcess& process : table->notable) {
    const bool is_dcgm = process.tool == Tool::kDcgm && process.role == ProcessRole::kDaemon;
    if (is_dcgm || process.name == "ncu" || process.name.starts_with("nv-nsight-cu"))
      one.Raise(Severity::kInfo, {"/proc", Format("Process {} is {}", process.pid, process.name)});
  }
}

void TempFolder(NodeCase& one) {
  const WorkFolder* folder = one.Need(one.host.temp_folder);
  if (folder == nullptr) return;
  if (!folder->problem.empty()) one.Raise(Severity::kWarn, {folder->path, folder->problem}, folder->path);
  if (folder->space && IsFull(*folder->space))
    one.Raise(Severity::kWarn, {folder->path, DescribeSpace(*folder->space)}, folder->path);
}

constexpr auto kProfilerChecks = std::to_array<NodeCheck>({{"profiler.perf-events", PerfEvents},
                                                           {"profiler.ptrace", Ptrace},
                                                           {"profiler.counter-permission", CounterPermission},
                                                           {"profiler.counter-owner", CounterOwner},
                                                           {"profiler.temp-folder", TempFolder}});

}  // namespace

std::span<const NodeCheck> ProfilerChecks() { return kProfilerChecks; }

}  // namespace gpuvet
