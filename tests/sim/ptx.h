#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

// Runs the part of PTX that gpuvet's kernels use, one thread after another. It throws at anything else. Its
// matrix products take only matrices whose elements are all the same.
namespace sim {

struct PtxKernel;

struct PtxLaunch {
  unsigned blocks = 0;
  unsigned block_threads = 0;
  std::vector<uint64_t> parameters;
  std::function<bool(uint64_t address, size_t bytes)> may_touch;
  std::string faulty_instruction;  // the first of thread 5 that begins so gets a bit wrong
};

std::map<std::string, std::shared_ptr<PtxKernel>> ParsePtx(const std::string& text);
size_t CountParameters(const PtxKernel& kernel);
// Returns how many instructions ran.
uint64_t RunPtx(const PtxKernel& kernel, const PtxLaunch& launch);

}  // namespace sim
