#pragma once

#include <string>
#include <vector>

#include "model/snapshot.h"
#include "sources/host/kernel_log.h"
#include "sources/host/state_files.h"
#include "worker/worker_name.h"

// What the host worker can be asked. A request is a StepHeader and the step's input; the reply is its output.
namespace gpuvet::host {

enum class StepId { kNode, kPciBus, kKernelLog, kAccess, kProcesses, kFaults, kLoadCounters, kSaveCounters };
// Steps that touch the same thing share a name: when one is stuck, the others are not tried either.
constexpr auto NamesOf(StepId /*unused*/) {
  return Names("reading /proc", "reading the PCI bus", "reading the kernel log",
               "reading /proc/driver/nvidia", "reading process names", "using the state folder",
               "using the state folder", "using the state folder");
}

inline constexpr auto kStepNames = NamesOf(StepId{});
constexpr uint16_t TagOf(StepId step) { return CallTag(kStepNames, NameOf(step)); }

struct StepHeader {
  StepId step = StepId::kNode;
  std::string root;
  std::string state_folder;

  static void Describe(auto& self, auto& visit) {
    visit("step", self.step);
    visit("root", self.root);
    visit("state_folder", self.state_folder);
  }
};

struct Nothing {
  static void Describe(auto& /*self*/, auto& /*visit*/) {}
};

struct AccessQuery {
  PciBus bus;
  std::vector<PciAddress> unnamed;

  static void Describe(auto& self, auto& visit) {
    visit("bus", self.bus);
    visit("unnamed", self.unnamed);
  }
};

template <class In, class Out>
struct Step {
  StepId id;
};

inline constexpr Step<Nothing, Node> kReadNode{StepId::kNode};
inline constexpr Step<Nothing, PciBus> kReadPciBus{StepId::kPciBus};
inline constexpr Step<Nothing, LogPass> kReadKernelLog{StepId::kKernelLog};
inline constexpr Step<AccessQuery, PciBus> kInspectAccess{StepId::kAccess};
inline constexpr Step<std::vector<GpuProcess>, std::vector<GpuProcess>> kNameProcesses{StepId::kProcesses};
inline constexpr Step<FaultUpdate, RememberedFaults> kSyncFaults{StepId::kFaults};
inline constexpr Step<Nothing, CounterHistory> kLoadCounters{StepId::kLoadCounters};
inline constexpr Step<CounterHistory, Nothing> kSaveCounters{StepId::kSaveCounters};

inline constexpr std::string_view kKernelLogPath = "/dev/kmsg";

}  // namespace gpuvet::host
