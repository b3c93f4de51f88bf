#pragma once

#include <sys/types.h>

#include <array>
#include <string>
#include <type_traits>

#include "model/reading.h"
#include "sources/nvml/functions.h"
#include "worker/parent_link.h"

namespace gpuvet::nvml {

// What a call returned, and which call it was.
struct Outcome {
  Return code = kSuccess;
  std::string_view call;

  explicit operator bool() const { return code == kSuccess; }
  // Whether an older form of the call is worth trying.
  [[nodiscard]] bool TooNew() const {
    return code == kErrorFunctionNotFound || code == kErrorArgumentVersionMismatch;
  }
};

// libnvidia-ml inside a worker. Every call is announced first, and a symbol that is missing is an ordinary
// error.
class Library {
 public:
  explicit Library(const ParentLink& link) : link_(link) {}

  Status Load();
  [[nodiscard]] const std::string& file() const { return file_; }
  // Whether another file has taken the place of the loaded one, as in a driver upgrade.
  [[nodiscard]] bool WasReplaced() const;
  [[nodiscard]] bool Exports(const char* symbol) const;

  // The GPU that the next calls are about.
  void Aim(std::optional<unsigned> slot, std::optional<PciAddress> pci) { activity_ = {0, slot, pci}; }

  template <class... Parameters>
  Outcome Call(const Function<Parameters...>& function, std::type_identity_t<Parameters>... arguments) {
    void* symbol = symbols_[function.index];
    if (symbol == nullptr) return {kErrorFunctionNotFound, function.name};
    if (function.index != kShutdown.index && link_.AskedToLeave())
      return {kErrorUninitialized, function.name};
    Announce(function.tag);
    return {reinterpret_cast<Return (*)(Parameters...)>(symbol)(arguments...), function.name};
  }

  // For a function whose last two parameters are a buffer and its size.
  template <class... Parameters, class... Leading>
  Outcome CallForText(std::string& text, const Function<Parameters...>& function, Leading... leading) {
    std::array<char, kDeviceUuidV2BufferSize + 1> buffer{};  // the longest of NVML's texts
    const Outcome outcome = Call(function, leading..., buffer.data(), kDeviceUuidV2BufferSize);
    text = outcome ? buffer.data() : "";
    return outcome;
  }

  [[nodiscard]] std::string ErrorText(Return code) const;
  [[nodiscard]] Missing WhyMissing(const Outcome& outcome) const;

 private:
  void Announce(uint16_t tag);

  const ParentLink& link_;
  Activity activity_;
  void* handle_ = nullptr;
  std::array<void*, kCallNames.size()> symbols_{};
  std::string loader_path_;
  std::string file_;
  ino_t inode_ = 0;
};

}  // namespace gpuvet::nvml
