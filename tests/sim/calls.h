#pragma once

#include <cstdint>
#include <string>

#include "scenario.h"
#include "sources/nvml/abi.h"

// Defines an exported function. It is an indirect function whose resolver gives null if the scenario lists it
// as missing, so that dlsym() fails just as it does on an older driver.
#define SIM_FUNCTION(name, ...)                                                                       \
  static Return name(__VA_ARGS__);                                                                    \
  extern "C" {                                                                                        \
  auto Resolve##name() -> decltype(&(name)) { return sim::IsMissing("nvml" #name) ? nullptr : name; } \
  [[gnu::visibility("default"), gnu::ifunc("Resolve" #name)]] Return nvml##name(__VA_ARGS__);         \
  }                                                                                                   \
  static Return name(__VA_ARGS__)

namespace sim {

using gpuvet::nvml::Device;
using gpuvet::nvml::Return;

inline int initialised = 0;

inline int GpuOf(Device device) { return static_cast<int>(reinterpret_cast<intptr_t>(device) & 0xFFFF) - 1; }
inline Device HandleOf(int gpu) {
  return reinterpret_cast<Device>(intptr_t{gpu} + 1);
}  // NOLINT(performance-no-int-to-ptr)

// One call. It plays the call's fault, then fills outputs from the scenario until one of them is an error.
class Call {
 public:
  Call(int gpu, const char* function)
      : gpu_(gpu), code_(initialised > 0 ? 0 : gpuvet::nvml::kErrorUninitialized) {
    if (code_ == 0) code_ = PlayFault(gpu, std::string("nvml") + function);
  }
  Call(Device device, const char* function) : Call(GpuOf(device), function) {}

  operator Return() const { return code_; }

  template <class T>
  Call& Number(std::string_view key, T* output) {
    if (const auto value = Fetch(key)) *output = static_cast<T>(ToNumber(*value));
    return *this;
  }
  Call& Text(std::string_view key, char* buffer, unsigned size) {
    const auto value = Fetch(key);
    if (value && value->size() >= size) code_ = gpuvet::nvml::kErrorInsufficientSize;
    if (code_ == 0) buffer[value->copy(buffer, size)] = '\0';
    return *this;
  }
  Call& Version(unsigned given, unsigned expected) {
    if (code_ == 0 && given != expected) code_ = gpuvet::nvml::kErrorArgumentVersionMismatch;
    return *this;
  }
  std::optional<std::string_view> Fetch(std::string_view key) {
    const auto value = Lookup(gpu_, key);
    if (code_ == 0 && !value) code_ = gpuvet::nvml::kErrorNotSupported;
    if (code_ == 0 && value->starts_with("error:")) code_ = static_cast<Return>(ToNumber(value->substr(6)));
    return code_ == 0 ? value : std::nullopt;
  }

 private:
  int gpu_;
  Return code_;
};

}  // namespace sim
