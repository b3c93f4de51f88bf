#pragma once

#include <map>
#include <set>

#include "sources/nvml/device.h"
#include "sources/nvml/messages.h"

namespace gpuvet::nvml {

// Hears of Xids from the driver, which needs no privilege. Events wait in the library until they are
// collected.
class XidEvents {
 public:
  void Register(DevicePass& pass);
  HeardXids Collect(Library& library);
  void Free(Library& library);

 private:
  EventSet set_ = nullptr;
  std::map<Device, PciAddress> registered_;
  std::set<Device> refused_;
  Missing why_deaf_;
};

}  // namespace gpuvet::nvml
