#include "sources/host/survey.h"

#include <sys/statvfs.h>

#include <cerrno>
#include <cstring>

#include "base/format.h"
#include "base/text.h"

namespace gpuvet::host {
namespace {

constexpr int64_t kLargestCount = 1'000'000'000'000;

int64_t Bounded(double count) { return static_cast<int64_t>(std::min<double>(count, kLargestCount)); }

}  // namespace

Result<Space> SpaceAt(const std::string& path) {
  struct statvfs info {};
  if (statvfs(path.c_str(), &info) != 0) return Error{std::strerror(errno), errno};
  const double block_mib = static_cast<double>(info.f_frsize) / kMiB;
  Space space{Bounded(static_cast<double>(info.f_blocks) * block_mib),
              Bounded(static_cast<double>(info.f_bavail) * block_mib)};
  // Some file systems have no fixed number of inodes, and say zero.
  if (info.f_files > 0) space.free_inodes = Bounded(static_cast<double>(info.f_favail));
  return space;
}

std::string WithoutSecrets(std::string_view options, char separator) {
  std::vector<std::string> kept;
  bool in_quoted_secret = false;
  for (const std::string_view option : Split(options, separator)) {
    const bool opens_or_closes_quote = std::ranges::count(option, '"') % 2 == 1;
    if (in_quoted_secret) {
      in_quoted_secret = !opens_or_closes_quote;
      continue;
    }
    const std::string_view name = option.substr(0, option.find('='));
    // A value can hold names and values of its own.
    const std::string lower = Lower(option.substr(0, option.rfind('=') + 1));
    const auto named = [&](const char* part) { return Contains(lower, part); };
    const bool holds_login =
        Contains(After(option, "://"), "@") || Contains(lower, "iscsi") || name == "netroot";
    const bool secret =
        name != option && (named("passw") || named("pass=") || named("pw=") || named("key=") ||
                           named("secret") || named("token") || named("credential") || holds_login);
    kept.push_back(secret ? Format("{}=***", name) : std::string(option));
    in_quoted_secret = secret && opens_or_closes_quote;
  }
  return Join(kept, {&separator, 1});
}

std::string FindProgram(const Root& root, std::string_view name) {
  for (const char* folder : {"/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin", "/bin", "/sbin"}) {
    if (std::string path = root / Format("{}/{}", folder, name); Exists(path)) return path;
  }
  return {};
}

std::optional<int64_t> ParseCount(std::string_view text) { return AsCount(ParseInt(text)); }

std::optional<int64_t> AsCount(std::optional<int64_t> count) {
  return count >= 0 ? std::optional(std::min(*count, kLargestCount)) : std::nullopt;
}

}  // namespace gpuvet::host
