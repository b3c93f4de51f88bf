#pragma once

#include <optional>
#include <vector>

#include "model/snapshot.h"
#include "sources/extras.h"

namespace gpuvet::nvml {

struct HeardXids {
  Section<bool> listening;
  std::vector<XidCount> counts;  // since the last reply; the latest Xid comes last

  static void Describe(auto& self, auto& visit) {
    visit("listening", self.listening);
    visit("counts", self.counts);
  }
};

// With a slot: read that GPU. Without: start the library if need be, and count the GPUs.
struct Request {
  std::optional<unsigned> slot;
  Extras extras;
  std::vector<PciAddress> avoid;  // GPUs on which another worker is stuck

  static void Describe(auto& self, auto& visit) {
    visit("slot", self.slot);
    visit("extras", self.extras);
    visit("avoid", self.avoid);
  }
};

// Exactly one of driver, identity and gpu is set.
struct Reply {
  std::optional<Driver> driver;  // also the answer to a read that found the driver gone
  unsigned gpu_count = 0;
  HeardXids xids;                 // with the driver
  std::optional<GpuId> identity;  // sent ahead of a GPU's first reading, so that a hang can be given its name
  std::optional<Gpu> gpu;

  static void Describe(auto& self, auto& visit) {
    visit("driver", self.driver);
    visit("gpu_count", self.gpu_count);
    visit("xids", self.xids);
    visit("identity", self.identity);
    visit("gpu", self.gpu);
  }
};

}  // namespace gpuvet::nvml
