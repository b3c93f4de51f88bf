#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "binary/file_tree.h"

namespace gpuvet::binary {

// The places where glibc's loader looks for a library, in a tree.
class LibrarySearch {
 public:
  // `machine` is ELF's number for the CPU. Files for another are passed over, as the loader does.
  LibrarySearch(FileTree& tree, uint16_t machine);

  // Each gives the path as the loader would open it, with its links.
  std::optional<std::string> InFolders(const std::vector<std::string>& folders, std::string_view name);
  // Through /etc/ld.so.cache, and then in the default folders.
  std::optional<std::string> InSystem(std::string_view name);
  // The folders of /etc/ld.so.conf, in the order in which ldconfig takes them.
  std::vector<std::string> ConfiguredFolders();

  // What $LIB stands for.
  std::string LibToken();

  // A symlink loop, or a cache or configuration that could not be read, which a search has met.
  [[nodiscard]] const std::optional<Error>& obstacle() const { return obstacle_; }

 private:
  bool Fits(const std::string& path);
  std::string TextOf(const std::string& path);
  void ReadCache();
  void ReadConfig(const std::string& path, int depth, std::vector<std::string>& folders);

  FileTree& tree_;
  uint16_t machine_;
  std::optional<std::multimap<std::string, std::string, std::less<>>> cache_;
  std::optional<Error> obstacle_;
  std::set<std::string> configs_read_;
};

// The folders of LD_LIBRARY_PATH or an RPATH. An empty one is the working folder.
std::vector<std::string> SplitSearchPath(std::string_view path);
uint16_t OwnMachine();
std::string MachineName(uint16_t machine);  // as uname has it
std::optional<uint16_t> MachineNamed(std::string_view name);

}  // namespace gpuvet::binary
