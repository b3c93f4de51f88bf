#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "binary/file_tree.h"

namespace gpuvet::binary {

struct ByteRange {
  uint64_t offset = 0;
  uint64_t size = 0;

  [[nodiscard]] bool Holds(uint64_t position) const { return position >= offset && position - offset < size; }
};

// In order, and not overlapping.
std::vector<ByteRange> Merged(std::vector<ByteRange> ranges);

// What the loader reads of an ELF file. Of one that is not 64-bit little-endian, only the machine.
struct ElfFile {
  uint16_t machine = 0;
  std::string interpreter;
  std::string soname;
  std::vector<std::string> needed;
  std::string rpath;
  std::string runpath;
  std::map<std::string, std::set<std::string>> needed_versions;  // such as GLIBC_2.34, by library
  std::set<std::string> defined_versions;
  uint64_t symbol_name_bytes = 0;
  std::string notes;
  std::vector<ByteRange> loaded;  // in order, and not overlapping
};

bool IsElf(Blob& file);
Result<ElfFile> ReadElf(Blob& file);
// By name. None, if the file has been stripped of its section headers.
Result<std::multimap<std::string, ByteRange>> ReadSections(Blob& file);

}  // namespace gpuvet::binary
