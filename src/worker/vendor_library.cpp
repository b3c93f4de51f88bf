#include "worker/vendor_library.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/format.h"

namespace gpuvet {
namespace {

ino_t InodeOf(const std::string& path) {
  struct stat info {};
  return stat(path.c_str(), &info) == 0 ? info.st_ino : 0;
}

}  // namespace

std::string CallOf(CallNames names, const std::optional<Activity>& activity) {
  if (!activity) return "the worker";
  if (activity->call_tag < names.size()) return std::string(names[activity->call_tag]);
  return "a call that only a newer gpuvet makes";
}

Status VendorLibrary::Load(const char* versioned_name) {
  Announce(CallTag(names_, kLoadingCall));
  handle_ = dlopen(versioned_name, RTLD_LAZY | RTLD_LOCAL);
  if (handle_ == nullptr) return Error{dlerror()};
  for (const std::string_view name : names_) symbols_.push_back(dlsym(handle_, std::string(name).c_str()));
  if (const link_map* map = nullptr; dlinfo(handle_, RTLD_DI_LINKMAP, &map) == 0) {
    loader_path_ = map->l_name;
    file_ = CanonicalPath(loader_path_);
    inode_ = InodeOf(loader_path_);
  }
  return Ok();
}

bool VendorLibrary::WasReplaced() const { return InodeOf(loader_path_) != inode_; }

bool VendorLibrary::Exports(const char* symbol) const { return dlsym(handle_, symbol) != nullptr; }

std::string VendorLibrary::Describe(const char* error_function, int code) const {
  const auto describe = reinterpret_cast<const char* (*)(int)>(dlsym(handle_, error_function));
  const char* text = describe != nullptr ? describe(code) : nullptr;
  return text != nullptr ? Format("{} (error {})", text, code) : Format("error {}", code);
}

void VendorLibrary::Announce(uint16_t tag) {
  activity_.call_tag = tag;
  link_.Announce(activity_);
}

}  // namespace gpuvet
