#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/clock.h"
#include "sources/nvml/device.h"

namespace gpuvet::nvml {

// Two samples must be more than 100 ms apart.
inline constexpr Duration kShortestGpmInterval = 110ms;

// The profiling fields of one GPU and its MIG instances, on Hopper and later: each is the difference between
// two samples of the GPU's performance monitor.
class GpmSampler {
 public:
  void Read(DevicePass& pass, const std::vector<std::string>& instance_uuids,
            const std::vector<Field>& wanted);
  // Samples must be freed before the library is shut down.
  void Free(Library& library);

 private:
  struct Track {
    GpmSample previous = nullptr;
    GpmSample spare = nullptr;
    std::optional<Time> previous_at;
    Profiling state = Profiling::kWarmingUp;
    std::vector<std::pair<Field, Reading>> readings;
  };

  static void Advance(DevicePass& pass, std::optional<unsigned> instance, const std::vector<Field>& wanted,
                      Track& track);

  std::map<std::string, Track> tracks_;
};

}  // namespace gpuvet::nvml
