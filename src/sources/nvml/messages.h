#pragma once

#include <optional>
#include <vector>

#include "model/snapshot.h"

namespace gpuvet::nvml {

// The readings that cost enough to be taken only for those who use them.
struct Extras {
  bool processes = false;
  bool pcie_throughput = false;

  static void Describe(auto& self, auto& visit) {
    visit("processes", self.processes);
    visit("pcie_throughput", self.pcie_throughput);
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
  std::optional<GpuId> identity;  // sent ahead of a GPU's first reading, so that a hang can be given its name
  std::optional<Gpu> gpu;

  static void Describe(auto& self, auto& visit) {
    visit("driver", self.driver);
    visit("gpu_count", self.gpu_count);
    visit("identity", self.identity);
    visit("gpu", self.gpu);
  }
};

}  // namespace gpuvet::nvml
