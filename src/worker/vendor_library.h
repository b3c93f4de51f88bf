#pragma once

#include <sys/types.h>

#include <array>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "worker/parent_link.h"

namespace gpuvet {

// Loading a library runs its constructors, so it is watched like a call.
inline constexpr std::string_view kLoadingCall = "dlopen";

// A function of a vendor's library, which returns an int.
template <class... Parameters>
struct Function {
  constexpr Function(CallNames all, std::string_view symbol) : name(symbol), tag(CallTag(all, symbol)) {}
  std::string_view name;
  uint16_t tag;
};

// What a worker's name says that it is in.
std::string CallOf(CallNames names, const std::optional<Activity>& activity);

// A vendor's library inside a worker. Every call is announced first.
class VendorLibrary {
 public:
  VendorLibrary(const ParentLink& link, CallNames names) : link_(link), names_(names) {}

  Status Load(const char* versioned_name);
  [[nodiscard]] const std::string& file() const { return file_; }
  // Whether another file has taken the place of the loaded one, as in a driver upgrade.
  [[nodiscard]] bool WasReplaced() const;
  [[nodiscard]] bool Exports(const char* symbol) const;
  // What the library's own function of that name says of an error code.
  [[nodiscard]] std::string Describe(const char* error_function, int code) const;

  // The GPU that the next calls are about.
  void Aim(std::optional<unsigned> slot, std::optional<PciAddress> pci) { activity_ = {0, slot, pci}; }

  // Empty if the library lacks the function.
  template <class... Parameters>
  std::optional<int> Invoke(const Function<Parameters...>& function,
                            std::type_identity_t<Parameters>... arguments) {
    void* symbol = symbols_[function.tag];
    if (symbol == nullptr) return std::nullopt;
    Announce(function.tag);
    return reinterpret_cast<int (*)(Parameters...)>(symbol)(arguments...);
  }

 protected:
  [[nodiscard]] const ParentLink& link() const { return link_; }

 private:
  void Announce(uint16_t tag);

  const ParentLink& link_;
  CallNames names_;
  Activity activity_;
  void* handle_ = nullptr;
  std::vector<void*> symbols_;
  std::string loader_path_;
  std::string file_;
  ino_t inode_ = 0;
};

}  // namespace gpuvet
