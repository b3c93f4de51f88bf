#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace gpuvet {

inline constexpr size_t kMiB = size_t{1024} * 1024;

// Reads a file that the user named, which may be a pipe, or "-" for standard input.
Result<std::string> ReadInput(const std::string& path, size_t limit_bytes);
// Reads a file of the system or of gpuvet's own. A pipe in its place does not block.
Result<std::string> ReadFile(const std::string& path, size_t limit_bytes = kMiB);
Result<std::string> ReadToEnd(int descriptor, const std::string& name, size_t limit_bytes);
// The trimmed content of a one-line file of /proc or /sys; empty if it cannot be read.
std::string ReadAttribute(const std::string& path);

// What one read() gives of a file of /proc or /sys, at the least cost; empty if it cannot be read.
std::string ReadStart(const std::string& path, size_t most_bytes);

Status WriteAll(int descriptor, std::string_view bytes, std::string_view name);

enum class Audience {
  kByUmask,   // a file that the user asked for
  kEveryone,  // a file that gpuvet commands of other users must read
};
// Readers see the old file or the new one, never a part. A device or pipe at `path` is written to instead.
Status WriteFileAtomically(const std::string& path, std::string_view bytes, Audience audience);

// Makes the folder and its parents, readable by everyone whatever the umask.
Status MakeFolders(const std::string& path);
// Sorted names, without "." and "..".
Result<std::vector<std::string>> ListFolder(const std::string& path);
// For a folder, the plain files in it at any depth, sorted; links to folders inside it are not followed.
// For anything else, `path` itself.
Result<std::vector<std::string>> FilesUnder(const std::string& path);
// Empty if `path` is no symbolic link.
std::string LinkTarget(const std::string& path);
// The last part of that.
std::string LinkName(const std::string& path);
// With links resolved as far as the path exists.
std::string CanonicalPath(const std::string& path);
bool Exists(const std::string& path);

// The folder under which /proc, /sys, /dev and /etc are read.
class Root {
 public:
  explicit Root(std::string folder = {});
  [[nodiscard]] std::string operator/(std::string_view absolute_path) const;
  [[nodiscard]] const std::string& folder() const { return folder_; }

 private:
  std::string folder_;  // empty for this machine's own
};

}  // namespace gpuvet
