#include "sources/nvml/library.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/format.h"

namespace gpuvet::nvml {
namespace {

// The name without ".1" may be a toolkit's stub.
constexpr const char* kLibraryName = "libnvidia-ml.so.1";

constexpr bool TagsAreDistinct() {
  std::array<bool, 1U << 11U> taken{};
  for (const std::string_view name : kCallNames) {
    if (std::exchange(taken.at(CallTag(name)), true)) return false;
  }
  return true;
}
static_assert(TagsAreDistinct(), "a hung call would be reported under the wrong name");

ino_t InodeOf(const std::string& path) {
  struct stat info {};
  return stat(path.c_str(), &info) == 0 ? info.st_ino : 0;
}

}  // namespace

Status Library::Load() {
  Announce(CallTag(kLoadingCall));
  handle_ = dlopen(kLibraryName, RTLD_LAZY | RTLD_LOCAL);
  if (handle_ == nullptr) return Error{dlerror()};
  for (size_t i = 0; i < kCallNames.size(); ++i) {
    if (kCallNames[i] != kLoadingCall) symbols_[i] = dlsym(handle_, std::string(kCallNames[i]).c_str());
  }
  if (const link_map* map = nullptr; dlinfo(handle_, RTLD_DI_LINKMAP, &map) == 0) {
    loader_path_ = map->l_name;
    file_ = CanonicalPath(loader_path_);
    inode_ = InodeOf(loader_path_);
  }
  return Ok();
}

bool Library::WasReplaced() const { return InodeOf(loader_path_) != inode_; }

bool Library::Exports(const char* symbol) const { return dlsym(handle_, symbol) != nullptr; }

void Library::Announce(uint16_t tag) {
  activity_.call_tag = tag;
  link_.Announce(activity_);
}

std::string Library::ErrorText(Return code) const {
  if (code == kErrorFunctionNotFound) return "the library lacks this function";
  const auto describe = reinterpret_cast<const char* (*)(Return)>(dlsym(handle_, "nvmlErrorString"));
  const char* text = describe != nullptr ? describe(code) : nullptr;
  return text != nullptr ? Format("{} (error {})", text, code) : Format("error {}", code);
}

Missing Library::WhyMissing(const Outcome& outcome) const {
  switch (outcome.code) {
    case kErrorNotSupported:
    case kErrorFunctionNotFound:
    case kErrorArgumentVersionMismatch:
    case kErrorDeprecated:
    case kErrorInvalidArgument:  // what an older driver says to a field or sensor that it does not know
      return {Absence::kUnsupported};
    case kErrorNoPermission:
    case kErrorOperatingSystem: return {Absence::kDenied};
    default: return {Absence::kFailed, Format("{}: {}", outcome.call, ErrorText(outcome.code))};
  }
}

}  // namespace gpuvet::nvml
