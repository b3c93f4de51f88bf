#pragma once

#include "features/hangs/job_stacks.h"

namespace gpuvet::profile {

// The source file of a frame, in Python, C, C++ or Fortran. Its blocks are told by their indentation.
class JobsSource {
 public:
  // It reads the file as the process sees it, which can block.
  JobsSource(int64_t pid, const StackFrame* frame);

  [[nodiscard]] bool is_missing() const { return lines_.empty(); }
  // The head and the body of the innermost loop around the frame's line, or nothing.
  [[nodiscard]] std::vector<std::string> Loop() const;
  // The same for the function of that name.
  [[nodiscard]] std::vector<std::string> Definition(const std::string& name) const;

 private:
  [[nodiscard]] std::vector<std::string> BlockFrom(size_t head) const;

  std::vector<std::string> lines_;
  size_t line_ = 0;  // from 1
};

// npos for a line without code.
size_t IndentOf(const std::string& line);

}  // namespace gpuvet::profile
