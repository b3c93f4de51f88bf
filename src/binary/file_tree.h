#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace gpuvet::binary {

// The content of one file. Reading is fastest from start to end, since it may have to be unpacked.
class Blob {
 public:
  Blob() = default;
  Blob(const Blob&) = delete;
  Blob& operator=(const Blob&) = delete;
  virtual ~Blob() = default;

  [[nodiscard]] virtual uint64_t size() const = 0;
  [[nodiscard]] Status CheckRange(uint64_t offset, uint64_t count) const;
  // All of the range, or an error.
  Status ReadInto(uint64_t offset, char* buffer, size_t count);
  Result<std::string> Read(uint64_t offset, size_t count);
  Result<std::string> ReadAll(size_t limit_bytes);

 private:
  // The range is inside the file.
  virtual Status Fill(uint64_t offset, char* buffer, size_t count) = 0;
};
using BlobPtr = std::shared_ptr<Blob>;

// A plain file of this machine.
Result<BlobPtr> OpenBlob(const std::string& path);
// A part of another, which must be inside it.
Result<BlobPtr> Slice(BlobPtr whole, uint64_t offset, uint64_t size);

// Files under one root: this machine's, a folder's or an image's. Paths are absolute, and no link or ".."
// leads out of the root.
class FileTree {
 public:
  enum class Kind { kFile, kFolder, kLink, kOther };
  struct Entry {
    Kind kind = Kind::kOther;
    std::string target;  // of a link
  };
  struct Found {
    std::string path;  // without links
    Kind kind = Kind::kFolder;
  };
  // Of a file's content in a compressed archive. Hard links have the same.
  struct Position {
    uint32_t archive = 0;
    uint64_t offset = 0;

    auto operator<=>(const Position&) const = default;
  };

  FileTree() = default;
  FileTree(const FileTree&) = delete;
  FileTree& operator=(const FileTree&) = delete;
  virtual ~FileTree() = default;

  // These follow links. What is not there is an error with ENOENT.
  Result<Found> Resolve(std::string_view path);
  Result<BlobPtr> Open(std::string_view path);
  Result<std::vector<std::string>> List(std::string_view folder);
  // Empty if it cannot be opened. An error, with its path, if it is damaged or too large.
  Result<std::string> Text(std::string_view path);

  // These take a path whose folders are no links.
  virtual Result<Entry> EntryAt(const std::string& path) = 0;
  virtual Result<BlobPtr> FileAt(const std::string& path) = 0;
  virtual Result<std::vector<std::string>> NamesAt(const std::string& folder) = 0;
  // False where the tree knows, without opening it, that it is no ELF file.
  virtual bool MayBeProgram(const std::string& /*path*/) { return true; }
  // Files that have one should be read in its order, since going back may unpack the archive again.
  virtual std::optional<Position> PositionOf(const std::string& /*path*/) { return std::nullopt; }
};

std::unique_ptr<FileTree> FolderTree(Root root);

std::string JoinPath(std::string_view folder, std::string_view name);
std::string_view FolderOf(std::string_view path);

}  // namespace gpuvet::binary
