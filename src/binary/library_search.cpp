#include "binary/library_search.h"

#include <elf.h>
#include <fnmatch.h>

#include <cerrno>

#include "base/format.h"
#include "base/text.h"
#include "binary/bytes.h"

namespace gpuvet::binary {
namespace {

constexpr int kDeepestInclude = 2;
constexpr size_t kMostConfigs = 256;

// The layout of glibc's dl-cache.h. Before 2.32 the file begins with the same entries in an older form.
constexpr std::string_view kOldCacheMagic = "ld.so-1.7.0";
constexpr std::string_view kCacheMagic = "glibc-ld.so.cache1.1";
constexpr size_t kOldHeaderBytes = 16;
constexpr size_t kOldEntryBytes = 12;
constexpr size_t kHeaderBytes = 48;
struct CacheEntry {
  int32_t flags;
  uint32_t name;
  uint32_t path;
  uint32_t unused;
  uint64_t cpu_features;
};

std::string TripletOf(uint16_t machine) {
  return (machine == EM_PPC64 ? "powerpc64le" : MachineName(machine)) + "-linux-gnu";
}

}  // namespace

std::string LibrarySearch::LibToken() {
  const std::string multiarch = "lib/" + TripletOf(machine_);
  return tree_.Resolve(JoinPath("/", multiarch)) ? multiarch : "lib64";
}

LibrarySearch::LibrarySearch(FileTree& tree, uint16_t machine) : tree_(tree), machine_(machine) {}

bool LibrarySearch::Fits(const std::string& path) {
  const Result<BlobPtr> file = tree_.Open(path);
  if (!file && file.error().system_code == ELOOP) obstacle_ = file.error();
  if (!file) return false;
  const std::string header = (*file)->Read(0, sizeof(Elf64_Ehdr)).value_or("");
  // The loader stops at a file that is no ELF, and does not look further.
  if (!header.starts_with(ELFMAG)) return true;
  return header[EI_CLASS] == ELFCLASS64 && Load<Elf64_Ehdr>(header, 0).e_machine == machine_;
}

std::optional<std::string> LibrarySearch::InFolders(const std::vector<std::string>& folders,
                                                    std::string_view name) {
  for (const std::string& folder : folders) {
    if (std::string path = JoinPath(folder, name); Fits(path)) return path;
  }
  return std::nullopt;
}

std::string LibrarySearch::TextOf(const std::string& path) {
  const Result<std::string> text = tree_.Text(path);
  if (!text) obstacle_ = text.error();
  return text.value_or("");
}

void LibrarySearch::ReadCache() {
  cache_.emplace();
  const std::string file = TextOf("/etc/ld.so.cache");
  std::string_view cache = file;
  if (cache.starts_with(kOldCacheMagic)) {
    const uint64_t old_end =
        kOldHeaderBytes + kOldEntryBytes * Load<uint32_t>(cache, kOldCacheMagic.size() + 1);
    cache.remove_prefix(std::min<uint64_t>((old_end + 7) / 8 * 8, cache.size()));
  }
  if (!cache.starts_with(kCacheMagic)) return;
  const size_t count =
      std::min<size_t>(Load<uint32_t>(cache, kCacheMagic.size()), cache.size() / sizeof(CacheEntry));
  for (size_t i = 0; i < count; ++i) {
    const auto entry = Load<CacheEntry>(cache, kHeaderBytes + i * sizeof(CacheEntry));
    const auto text = [&](uint32_t offset) {
      return StringAt(cache.substr(0, size_t{offset} + 512), offset);
    };
    cache_->emplace(text(entry.name), text(entry.path));
  }
}

std::optional<std::string> LibrarySearch::InSystem(std::string_view name) {
  if (!cache_) ReadCache();
  for (auto [entry, end] = cache_->equal_range(name); entry != end; ++entry) {
    if (Fits(entry->second)) return entry->second;
  }
  const std::string triplet = TripletOf(machine_);
  return InFolders({"/lib/" + triplet, "/usr/lib/" + triplet, "/lib64", "/usr/lib64", "/lib", "/usr/lib"},
                   name);
}

void LibrarySearch::ReadConfig(const std::string& path, int depth, std::vector<std::string>& folders) {
  const bool is_new = configs_read_.size() < kMostConfigs && configs_read_.insert(path).second;
  const std::string text = is_new && depth <= kDeepestInclude ? TextOf(path) : "";
  int includes_left = 16;
  for (std::string_view line : Split(text, '\n')) {
    line = Trim(TakeUntil(line, '#'));
    if (line.starts_with('/')) folders.emplace_back(line);
    if (!Consume(line, "include ") || includes_left-- <= 0) continue;
    line = Trim(line);
    const std::string pattern = line.starts_with('/') ? std::string(line) : JoinPath(FolderOf(path), line);
    for (const std::string& name : tree_.List(FolderOf(pattern)).value_or({})) {
      const std::string included = JoinPath(FolderOf(pattern), name);
      if (fnmatch(pattern.c_str(), included.c_str(), 0) == 0) ReadConfig(included, depth + 1, folders);
    }
  }
}

std::vector<std::string> LibrarySearch::ConfiguredFolders() {
  std::vector<std::string> folders;
  configs_read_.clear();
  ReadConfig("/etc/ld.so.conf", 0, folders);
  return folders;
}

std::vector<std::string> SplitSearchPath(std::string_view path) {
  std::vector<std::string> folders;
  if (path.empty()) return folders;
  for (const std::string_view folder : Split(path, ':')) folders.emplace_back(folder.empty() ? "." : folder);
  if (path.ends_with(':') && folders.back() != ".") folders.emplace_back(".");
  return folders;
}

uint16_t OwnMachine() {
#if defined(__aarch64__)
  return EM_AARCH64;
#elif defined(__powerpc64__)
  return EM_PPC64;
#else
  return EM_X86_64;
#endif
}

std::optional<uint16_t> MachineNamed(std::string_view name) {
  if (name == "arm64" || name == "amd64") return name == "arm64" ? EM_AARCH64 : EM_X86_64;
  for (const uint16_t machine : {EM_X86_64, EM_AARCH64, EM_PPC64}) {
    if (MachineName(machine) == name) return machine;
  }
  return std::nullopt;
}

std::string MachineName(uint16_t machine) {
  switch (machine) {
    case EM_X86_64: return "x86_64";
    case EM_AARCH64: return "aarch64";
    case EM_PPC64: return "ppc64le";
    case EM_386: return "i686";
    case EM_ARM: return "arm";
    case 243: return "riscv64";  // EM_RISCV, which older headers lack
    case EM_S390: return "s390x";
    default: return Format("ELF machine {}", machine);
  }
}

}  // namespace gpuvet::binary
