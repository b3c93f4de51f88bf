#pragma once

#include "binary/file_tree.h"

namespace gpuvet {

class MemoryBlob : public binary::Blob {
 public:
  explicit MemoryBlob(std::string bytes) : bytes_(std::move(bytes)) {}
  [[nodiscard]] uint64_t size() const override { return bytes_.size(); }

 private:
  Status Fill(uint64_t offset, char* buffer, size_t count) override {
    bytes_.copy(buffer, count, offset);
    return Ok();
  }
  std::string bytes_;
};

inline binary::BlobPtr BlobOf(std::string bytes) { return std::make_shared<MemoryBlob>(std::move(bytes)); }

}  // namespace gpuvet
