#pragma once

#include "base/clock.h"
#include "features/profile/unwind/address_space.h"
#include "features/profile/unwind/python_layout.h"

namespace gpuvet::profile {

inline constexpr size_t kMostPythonFrames = 1024;

struct PythonCode {
  std::string function;
  std::string file;
  std::string line_table;
  int64_t first_line = 0;
  bool is_resumable = false;        // a generator's or a coroutine's
  std::array<uint64_t, 5> parts{};  // what tells a new code object from one that was here before
  Time checked_at;
  uint64_t serial = 0;  // no other has it, in any process
  uint64_t address = 0;
  uint64_t bytecode = 0;
  uint64_t bytecode_end = 0;
  // A caller stays at one place for long, and its table is read from the start.
  mutable std::optional<std::pair<int64_t, int64_t>> last_offset_and_line;
};

struct PythonFrame {
  std::shared_ptr<const PythonCode> code;
  int64_t line = 0;
  bool is_entry = false;  // the outermost that one native call of the interpreter runs
};

struct PythonStack {
  std::vector<PythonFrame> frames;  // innermost first
  bool collects_garbage = false;
  bool lacks_inner_calls = false;  // they came and went faster than they could be read
};

// The CPython in one process.
class Python {
 public:
  // Empty if the process has none. Otherwise it is usable, or has a problem.
  static std::optional<Python> Find(pid_t pid, const AddressSpace& space);

  [[nodiscard]] const std::string& problem() const { return problem_; }
  [[nodiscard]] const Module* module() const { return module_; }
  [[nodiscard]] bool IsInterpreterLoop(const NativeFrame& frame) const {
    return frame.module == module_ && frame.address - loop_.address < loop_.size;
  }
  // As it is now: the process is not stopped. Empty if the thread runs no Python. A code object that was read
  // within `trust_for` is not read again, although it may have been freed and its address used for another.
  PythonStack StackOf(pid_t pid, pid_t inner_tid, Duration trust_for);
  // If `word` points at the next instruction of a function that has been on a stack. `others` are the words
  // found with it.
  [[nodiscard]] std::optional<PythonFrame> FrameRunning(uint64_t word,
                                                        std::span<const uint64_t> others) const;

 private:
  // What a frame held as it was read.
  struct Link {
    uint64_t frame = 0;
    uint64_t code = 0;
    uint64_t instruction = 0;
    uint64_t previous = 0;
    bool is_entry = false;
  };
  struct Chain {
    PythonStack stack;
    std::vector<Link> links;
    bool is_torn = false;  // it may have changed under the reading
  };
  struct KnownThread {
    uint64_t state = 0;
    int64_t misses = 0;
    Time looked_at;
    std::vector<uint64_t> pages;  // of its last stack
    std::vector<Link> links;      // of its last whole stack, innermost first
  };

  Chain FollowChain(pid_t pid, pid_t inner_tid, KnownThread& known, Time trusted_since);
  PythonStack OuterCallsOf(pid_t pid, const KnownThread& known, Time trusted_since);
  [[nodiscard]] Link LinkAt(MemoryView& memory, uint64_t frame) const;
  std::optional<PythonFrame> FrameOf(MemoryView& memory, const Link& link, Time trusted_since);
  uint64_t FindThread(MemoryView& memory, pid_t inner_tid, KnownThread& known) const;
  [[nodiscard]] uint64_t TopFrameOf(MemoryView& memory, uint64_t state) const;
  [[nodiscard]] bool IsThread(MemoryView& memory, uint64_t state, pid_t inner_tid) const;
  [[nodiscard]] bool CollectsGarbage(MemoryView& memory, uint64_t state) const;
  std::shared_ptr<const PythonCode> CodeAt(MemoryView& memory, uint64_t address, Time trusted_since);
  void IndexBytecode(MemoryView& memory, const std::shared_ptr<PythonCode>& code);
  [[nodiscard]] std::string TextAt(MemoryView& memory, uint64_t address) const;

  Module* module_ = nullptr;
  std::string problem_;
  ElfSymbol loop_;
  uint64_t runtime_ = 0;
  uint64_t code_type_ = 0;
  PythonLayout layout_;
  std::unordered_map<pid_t, KnownThread> threads_;
  std::unordered_map<uint64_t, std::shared_ptr<PythonCode>> codes_;
  std::multimap<uint64_t, std::shared_ptr<const PythonCode>> by_bytecode_;
};

}  // namespace gpuvet::profile
