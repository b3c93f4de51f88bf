#include "sources/nvml/nvml_worker.h"

#include <algorithm>
#include <map>

#include "base/format.h"
#include "sources/nvml/device.h"
#include "sources/nvml/messages.h"
#include "worker/release_lock.h"
#include "worker/wire.h"

namespace gpuvet::nvml {
namespace {

constexpr unsigned kMostGpus = 126;  // what a worker's name has room for

DriverState DriverStateFor(Return code) {
  switch (code) {
    case kErrorDriverNotLoaded: return DriverState::kNotLoaded;
    case kErrorLibRmVersionMismatch: return DriverState::kMismatch;
    case kErrorNoPermission:
    case kErrorOperatingSystem: return DriverState::kDenied;
    case kErrorFunctionNotFound: return DriverState::kNoLibrary;
    default: return DriverState::kFailed;
  }
}

GpuState GpuStateFor(Return code) {
  switch (code) {
    case kErrorGpuIsLost:
    case kErrorGpuNotFound: return GpuState::kLost;
    case kErrorNoPermission:
    case kErrorOperatingSystem: return GpuState::kDenied;
    case kErrorFunctionNotFound:
    case kErrorInvalidArgument: return GpuState::kNotRead;  // the list shrank after it was counted
    default: return GpuState::kFailed;
  }
}

std::optional<PciAddress> ReadAddress(DevicePass& pass) {
  PciInfo info{};
  Outcome outcome = pass.Call(kDeviceGetPciInfo_v3, &info);
  if (outcome.TooNew()) outcome = pass.Call(kDeviceGetPciInfo_v2, &info);
  if (!outcome) return std::nullopt;
  info.busId.back() = '\0';
  return PciAddress::Parse(info.busId.data())
      .value_or(PciAddress{info.domain, static_cast<uint8_t>(info.bus), static_cast<uint8_t>(info.device)});
}

// Settings such as the persistence mode are answered from the driver's memory, even for a dead GPU.
bool ShowsLife(const Gpu& gpu) {
  return gpu["temperature_c"].has_value() || gpu["sm_clock_mhz"].has_value() || gpu["power_w"].has_value() ||
         gpu["utilization_percent"].has_value() || gpu["memory_used_mib"].has_value();
}

class Session {
 public:
  explicit Session(ParentLink& link) : link_(link), library_(link) {}

  void Run() {
    while (const auto bytes = link_.NextRequest()) {
      const auto request = FromWire<Request>(*bytes);
      // Leaving makes the parent start a worker that loads the new library, or sees the release.
      if (!request || (!request->slot && (attached_ ? library_.WasReplaced() : LookForRelease().active)))
        break;
      const Reply reply = request->slot ? Read(*request) : Attach();
      if (link_.AskedToLeave()) break;  // the calls were cut short
      link_.Reply(ToWire(reply));
    }
    library_.Aim(std::nullopt, std::nullopt);
    if (attached_) library_.Call(kShutdown);
    link_.Announce(std::nullopt);
  }

 private:
  [[nodiscard]] Reply DriverFault(const Outcome& outcome) const {
    return {.driver = Driver{.state = DriverStateFor(outcome.code),
                             .call = std::string(outcome.call),
                             .detail = library_.ErrorText(outcome.code),
                             .library_file = library_.file()}};
  }

  Reply Attach() {
    library_.Aim(std::nullopt, std::nullopt);
    if (!attached_) {
      if (const Status loaded = library_.Load(); !loaded) {
        return {.driver = Driver{DriverState::kNoLibrary, std::string(kLoadingCall), loaded.error().message}};
      }
      if (const Outcome outcome = library_.Call(kInit_v2); !outcome) return DriverFault(outcome);
      attached_ = true;
      ReadVersions();
    }
    unsigned count = 0;
    if (const Outcome outcome = library_.Call(kDeviceGetCount_v2, &count); !outcome)
      return DriverFault(outcome);
    return {.driver = driver_, .gpu_count = std::min(count, kMostGpus)};
  }

  void ReadVersions() {
    driver_ = {.state = DriverState::kOk, .library_file = library_.file()};
    library_.CallForText(driver_.version, kSystemGetDriverVersion);
    library_.CallForText(driver_.nvml_version, kSystemGetNVMLVersion);
    if (int cuda = 0; library_.Call(kSystemGetCudaDriverVersion_v2, &cuda)) {
      driver_.cuda_version = Format("{}.{}", cuda / 1000, cuda % 1000 / 10);
    }
  }

  Reply Read(const Request& request) {
    Gpu gpu{.id = {.index = *request.slot}, .state = GpuState::kOk};
    DevicePass pass(library_, gpu);
    library_.Aim(request.slot, std::nullopt);
    Outcome problem = pass.Open(*request.slot);
    if (problem) {
      gpu.id.pci = ReadAddress(pass);
      const auto is_this = [&](const PciAddress& stuck) { return stuck.SameDevice(gpu.id.pci); };
      if (std::ranges::any_of(request.avoid, is_this)) return {.gpu = Gpu{.id = gpu.id}};
      library_.Aim(request.slot, gpu.id.pci);
      Identify(pass, *request.slot);
      ReadEverything(pass, request.extras);
      problem = pass.ended() ? pass.fatal() : ShowsLife(gpu) ? Outcome() : pass.first_failure();
    }
    if (problem.code == kErrorUninitialized || problem.code == kErrorDriverNotLoaded ||
        problem.code == kErrorLibRmVersionMismatch) {
      return DriverFault(problem);
    }
    if (!problem)
      gpu.Withdraw(GpuStateFor(problem.code), std::string(problem.call), library_.ErrorText(problem.code));
    if (pass.reset_required() && gpu["recovery_action"].integer().value_or(0) == 0) {
      gpu["recovery_action"] = Reading::Integer(static_cast<int64_t>(RecoveryAction::kReset));
    }
    return {.gpu = std::move(gpu)};
  }

  // The UUID is asked for each time, since the driver can put another GPU behind an index.
  void Identify(DevicePass& pass, unsigned slot) {
    Gpu& gpu = pass.gpu();
    gpu.id.uuid = pass.Text(kDeviceGetUUID).text().value_or("");
    if (const auto known = boards_.find(slot); known != boards_.end() &&
                                               known->second.id.uuid == gpu.id.uuid &&
                                               known->second.id.pci == gpu.id.pci) {
      gpu = known->second;
      return;
    }
    gpu.id.name = pass.Text(kDeviceGetName).text().value_or("");
    link_.Reply(ToWire(Reply{.identity = gpu.id}));
    ReadBoardFacts(pass);
    // A board whose InfoROM is bad fails some of these for good, so only the name decides.
    if (!pass.ended() && !gpu.id.name.empty()) boards_[slot] = gpu;
  }

  static void ReadEverything(DevicePass& pass, const Extras& extras) {
    ReadSensors(pass);
    ReadMemoryHealth(pass);
    ReadLinks(pass);
    if (extras.pcie_throughput) ReadPcieThroughput(pass);
    if (extras.processes) ReadProcesses(pass);
  }

  ParentLink& link_;
  Library library_;
  bool attached_ = false;
  Driver driver_;
  std::map<unsigned, Gpu> boards_;
};

}  // namespace

void RunWorker(ParentLink& link) { Session(link).Run(); }

}  // namespace gpuvet::nvml
