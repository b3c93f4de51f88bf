#pragma once

#include <variant>

#include "features/profile/unwind/jit_names.h"
#include "features/profile/unwind/late_frames.h"

namespace gpuvet::profile {

inline constexpr size_t kStackBytesFromMemory = 262'144;

struct Stack {
  using Frame = std::variant<NativeFrame, PythonFrame>;
  std::vector<Frame> frames;  // innermost first
  bool is_whole = false;
  size_t frames_of_gil_wait = 0;   // so many of the innermost are the C library's, and wait for the GIL
  bool collects_garbage = false;   // under the innermost of Python's frames
  bool lacks_inner_calls = false;  // of Python's
  std::optional<JitProcess> jit;   // if it has frames outside any file
};

// Where a thread has waited of late, the newest first.
struct PastWait {
  Registers registers;
  std::vector<NativeFrame> frames;
};
using PastWaits = std::vector<PastWait>;

// Takes the stacks of one process. A fork is a copy.
class ProcessStacks {
 public:
  explicit ProcessStacks(pid_t pid) : pid_(pid) {}

  void BecomeChild(pid_t pid);
  void Map(const Mapping& mapping);
  bool LoadMappings(Modules& modules);
  [[nodiscard]] bool Knows(uint64_t address) const { return space_.Find(address) != nullptr; }
  [[nodiscard]] bool Maps(std::string_view name_start) const;
  [[nodiscard]] bool HasPython() const { return python_ && python_->problem().empty(); }
  [[nodiscard]] std::string PythonProblem() const { return python_ ? python_->problem() : ""; }

  // Where there are Python frames, they take the place of the interpreter's own.
  Stack Take(pid_t tid, const Registers& registers, const StackCopy& copy);
  // The same for a sample of the past, whose thread has run on since.
  Stack TakeSample(pid_t tid, const Registers& registers, const StackCopy& copy, Time taken_at);
  // With the stack read from its memory.
  Stack TakeNow(pid_t tid, const Registers& registers);
  // Of a thread that is off its CPU. One that has been woken has no `blocked` registers: it gets the native
  // frames of a past wait if those are still on its stack, and else only Python's.
  Stack TakeWaiting(pid_t tid, const std::optional<Registers>& blocked, PastWaits& past);

 private:
  struct Reading {
    pid_t tid = 0;
    Time time;
    PythonStack stack;
  };

  PythonStack PythonStackOf(pid_t tid, const std::vector<NativeFrame>& native, Duration trust_for);
  Stack Combine(const std::vector<NativeFrame>& native, bool is_whole, PythonStack python);
  Stack WithPython(pid_t tid, const std::vector<NativeFrame>& native, bool is_whole);
  bool UnwindNow(pid_t tid, const Registers& registers, std::vector<NativeFrame>& native) const;

  pid_t pid_;
  AddressSpace space_;
  std::optional<Python> python_;
  bool may_have_python_ = false;
  std::unordered_map<pid_t, pid_t> inner_ids_;
  Reading last_reading_;
  LateFrames late_frames_;
  std::optional<JitProcess> jit_;
};

}  // namespace gpuvet::profile
