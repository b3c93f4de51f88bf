#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/files.h"

namespace gpuvet::host {

inline constexpr unsigned kDriverMajor = 195;
inline constexpr unsigned kControlMinor = 255;

struct OpenDevices {
  std::vector<std::string> devices;
  bool has_descriptor = false;  // and not only a mapping
  bool denied = false;
};

// Finds the driver's devices among one process's descriptors and mappings. A device is known by its number,
// since a container can give it any name, and otherwise by a path that begins /dev/nvidia.
class OpenDeviceReader {
 public:
  explicit OpenDeviceReader(Root root);
  // Reading the mappings blocks while the process has its memory locked, so `before_mappings` gets what is
  // known by then.
  [[nodiscard]] OpenDevices Read(int64_t pid,
                                 const std::function<void(const OpenDevices&)>& before_mappings) const;

 private:
  // `link` is the entry of /proc that leads to the file. Empty if it is no device of the driver's.
  [[nodiscard]] std::string Identify(int folder, const char* link, std::string_view path) const;
  [[nodiscard]] std::string NameOf(unsigned major_number, unsigned minor_number) const;
  // Returns whether it has any descriptor.
  bool ReadDescriptors(const std::string& process, OpenDevices& open) const;
  void ReadMappings(const std::string& process, OpenDevices& open) const;

  Root root_;
  std::map<int64_t, std::string> drivers_;       // by their major numbers
  std::map<std::string, std::string> displays_;  // the DRM devices of NVIDIA's cards, by "major:minor"
};

}  // namespace gpuvet::host
