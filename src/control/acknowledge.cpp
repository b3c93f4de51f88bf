#include "control/acknowledge.h"

#include <unistd.h>

#include <algorithm>

#include "base/folders.h"
#include "base/format.h"
#include "base/text.h"
#include "model/catalogue.h"
#include "model/kernel_event.h"

namespace gpuvet {
namespace {

std::vector<GpuId> KnownDevices(const Snapshot& snapshot) {
  std::vector<GpuId> devices;
  for (const Gpu& gpu : snapshot.gpus) devices.push_back(gpu.id);
  for (const LoggedFault& fault : snapshot.faults) devices.push_back(snapshot.GpuAt(fault.pci));
  if (snapshot.pci) {
    for (const PciGpu& gpu : snapshot.pci->gpus) devices.push_back(snapshot.GpuAt(gpu.pci));
  }
  return devices;
}

Result<PciAddress> FindDevice(const Snapshot& snapshot, const std::string& name) {
  const auto index = ParseInt(name);
  const auto address = PciAddress::Parse(name);
  for (const GpuId& device : KnownDevices(snapshot)) {
    if (!device.pci) continue;
    if ((index && device.index == index) || device.pci->SameDevice(address) ||
        Lower(device.uuid) == Lower(name)) {
      return *device.pci;
    }
  }
  return Error{Format("no GPU here is known as '{}': give its index, UUID or PCI address", name)};
}

// The user database can be on the network, so it is not asked.
std::string WhoAmI() {
  const std::string name = EnvironmentOr("SUDO_USER", EnvironmentOr("LOGNAME", "").c_str());
  return name.empty() ? Format("uid {}", getuid()) : Format("{} (uid {})", name, getuid());
}

Status CheckIsLogged(const std::string& id) {
  if (Status known = CheckSelector(id); !known) return known;
  if (Selects("xid", id) || Selects("sxid", id) || Selects(id, kOffBusId)) return Ok();
  return Error{
      Format("{} shows the node's present state, and ends with it: only logged faults are acknowledged", id)};
}

}  // namespace

Result<std::vector<LoggedFault>> Acknowledge(const Snapshot& snapshot, const AckRequest& request) {
  for (const std::string& id : request.ids) {
    if (const Status logged = CheckIsLogged(id); !logged) return logged.error();
  }
  std::optional<PciAddress> device;
  if (!request.gpu.empty()) {
    const Result<PciAddress> found = FindDevice(snapshot, request.gpu);
    if (!found) return found.error();
    device = *found;
  }
  std::vector<LoggedFault> covered;
  for (LoggedFault fault : snapshot.faults) {
    const auto selects = [&](const std::string& id) { return Selects(id, fault.id); };
    if (!fault.open() || (device && !fault.pci.SameDevice(device))) continue;
    if (!request.ids.empty() && std::ranges::none_of(request.ids, selects)) continue;
    fault.acknowledged = {fault.position, UnixTimeMs(), WhoAmI(), request.note};
    covered.push_back(std::move(fault));
  }
  return covered;
}

}  // namespace gpuvet
