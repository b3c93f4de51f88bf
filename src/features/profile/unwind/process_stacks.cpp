#include "features/profile/unwind/process_stacks.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace gpuvet::profile {
namespace {

constexpr size_t kMostThreadIds = 4096;
constexpr size_t kUsualFrames = 64;
constexpr size_t kMostPastWaits = 4;
constexpr size_t kUsualStackBytes = 24'576;
constexpr Duration kInTime = 100us;
constexpr Duration kSoonEnoughToLearn = 300us;
// This is for samples of CPU time, where a name that has gone stale is wrong for no longer. The one stack of
// a wait stands for all of it, so nothing is trusted there.
constexpr Duration kTrustCodeFor = 20ms;

// Each native call of the interpreter's loop runs a group of Python frames. They are paired from the root,
// where the two stacks agree even if the Python one was read a little later.
void Merge(const std::vector<NativeFrame>& native, std::vector<PythonFrame> python, const Python& interpreter,
           Stack& stack) {
  const auto is_loop = [&](const NativeFrame& frame) { return interpreter.IsInterpreterLoop(frame); };
  const auto add_group = [&] {
    do {
      stack.frames.emplace_back(std::move(python.back()));
      python.pop_back();
    } while (!python.empty() && !python.back().is_entry);
  };
  int64_t loops_left = std::ranges::count_if(native, is_loop);
  // A native stack that was cut lacks the outermost calls.
  while (!stack.is_whole && !python.empty() &&
         std::ranges::count(python, true, &PythonFrame::is_entry) > loops_left)
    add_group();
  const auto innermost = std::ranges::find(native, interpreter.module(), &NativeFrame::module);
  for (auto frame = native.rbegin(); frame != native.rend(); ++frame) {
    if (frame->module != interpreter.module()) stack.frames.emplace_back(*frame);
    if (is_loop(*frame) && !python.empty()) add_group();
    const bool is_last = (is_loop(*frame) && --loops_left == 0) || frame.base() - 1 == innermost;
    while (is_last && !python.empty()) add_group();
  }
  while (!python.empty()) add_group();
  std::ranges::reverse(stack.frames);
}

// The interpreter's locks are semaphores, and the GIL is all that it uses a condition for. That needs no
// symbol of its own.
size_t FramesOfGilWait(const std::vector<NativeFrame>& native, const Python& interpreter) {
  const auto caller = std::ranges::find(native, interpreter.module(), &NativeFrame::module);
  if (caller == native.begin() || caller == native.end()) return 0;
  const NativeFrame& called = caller[-1];
  const bool waits = called.module != nullptr && called.module->WaitsForCondition(called.address);
  return waits ? static_cast<size_t>(caller - native.begin()) : 0;
}

LoopState StateOfLoop(const std::vector<NativeFrame>& native, bool is_whole,
                      const std::vector<Registers>& held, const StackCopy& copy, const Python& interpreter) {
  constexpr uint64_t kLargestLoopFrame = 1024;
  constexpr uint64_t kCallersBytes = 56;  // the return address, and the caller's registers
  const auto is_loop = [&](const NativeFrame& frame) { return interpreter.IsInterpreterLoop(frame); };
  const auto place = static_cast<size_t>(std::ranges::find_if(native, is_loop) - native.begin());
  if (place + 1 >= held.size()) return {};
  LoopState loop{.call_site = place > 0 ? native[place].address : 0,
                 .depth = is_whole ? std::ranges::count_if(native, is_loop) : 0};
  loop.words.reserve(LoopState::kKeptRegisters.size() + kLargestLoopFrame / 8);
  for (const size_t number : LoopState::kKeptRegisters) loop.words.push_back(held[place].values.at(number));
  const uint64_t top = held[place].values[kStackPointer];
  const uint64_t end =
      std::min(held[place + 1].values[kStackPointer] - kCallersBytes, top + kLargestLoopFrame);
  for (uint64_t address = top; address < end; address += 8)
    loop.words.push_back(copy.WordAt(address).value_or(0));
  return loop;
}

}  // namespace

void ProcessStacks::BecomeChild(pid_t pid) {
  pid_ = pid;
  inner_ids_.clear();
  last_reading_ = {};
  late_frames_ = {};
  jit_.reset();
  may_have_python_ = may_have_python_ || std::exchange(python_, std::nullopt).has_value();
}

void ProcessStacks::Map(const Mapping& mapping) {
  space_.Map(mapping);
  may_have_python_ = may_have_python_ ||
                     (mapping.module != nullptr &&
                      (Contains(mapping.module->name(), "py") || !Contains(mapping.module->name(), ".so")));
}

bool ProcessStacks::LoadMappings(Modules& modules) {
  may_have_python_ = true;
  return space_.Load(pid_, modules) || space_.Load(LiveThreadOf(pid_), modules);
}

bool ProcessStacks::Maps(std::string_view name_start) const {
  return std::ranges::any_of(space_.mappings(), [&](const auto& entry) {
    return entry.second.module != nullptr && entry.second.module->name().starts_with(name_start);
  });
}

PythonStack ProcessStacks::PythonStackOf(pid_t tid, const std::vector<NativeFrame>& native,
                                         Duration trust_for) {
  // The loader has not finished with the interpreter while its own code runs at the root.
  if (!python_ && !native.empty() && native.back().module != nullptr &&
      native.back().module->name().starts_with("ld-"))
    return {};
  if (!python_ && std::exchange(may_have_python_, false)) python_ = Python::Find(tid, space_);
  if (!HasPython()) return {};
  if (inner_ids_.size() > kMostThreadIds) inner_ids_.clear();
  const auto [id, is_new] = inner_ids_.try_emplace(tid);
  if (is_new) id->second = InnerThreadId(pid_, tid);
  return python_->StackOf(tid, id->second, trust_for);
}

Stack ProcessStacks::Combine(const std::vector<NativeFrame>& native, bool is_whole, PythonStack python) {
  Stack stack{.is_whole = is_whole};
  stack.frames.reserve(native.size() + python.frames.size());
  if (std::ranges::count(native, nullptr, &NativeFrame::module) > 0) {
    if (!jit_) jit_ = JitProcess::Find(pid_);
    stack.jit = jit_;
  }
  if (HasPython()) stack.frames_of_gil_wait = FramesOfGilWait(native, python_.value());
  if (python.frames.empty()) {
    stack.frames.assign(native.begin(), native.end());
  } else {
    const bool is_cut = python.frames.size() == kMostPythonFrames;
    Merge(native, std::move(python.frames), python_.value(), stack);
    stack.is_whole = stack.is_whole && !is_cut;
    stack.lacks_inner_calls = python.lacks_inner_calls;
    stack.collects_garbage = python.collects_garbage && stack.frames_of_gil_wait == 0;
  }
  return stack;
}

Stack ProcessStacks::WithPython(pid_t tid, const std::vector<NativeFrame>& native, bool is_whole) {
  return Combine(native, is_whole, PythonStackOf(tid, native, Duration::zero()));
}

Stack ProcessStacks::TakeSample(pid_t tid, const Registers& registers, const StackCopy& copy, Time taken_at) {
  const Time now = Now();
  std::vector<NativeFrame> native;
  native.reserve(kUsualFrames);
  std::vector<Registers> held;
  if (HasPython()) held.reserve(kUsualFrames);
  const bool is_whole = space_.Unwind(registers, copy, native, HasPython() ? &held : nullptr);
  // Of samples that have piled up, a second reading would only be later.
  if (last_reading_.tid != tid || last_reading_.time < taken_at || last_reading_.stack.frames.empty()) {
    last_reading_ = {tid, now, PythonStackOf(tid, native, kTrustCodeFor)};
    late_frames_.Remember(tid, last_reading_.stack);
  }
  PythonStack python = last_reading_.stack;
  if (HasPython()) {
    const LoopState loop = StateOfLoop(native, is_whole, held, copy, python_.value());
    const Duration delay = last_reading_.time - taken_at;
    if (delay <= kSoonEnoughToLearn) late_frames_.Learn(loop, python);
    if (delay > kInTime) late_frames_.Correct(tid, python_.value(), loop, python);
  }
  return Combine(native, is_whole, std::move(python));
}

Stack ProcessStacks::Take(pid_t tid, const Registers& registers, const StackCopy& copy) {
  std::vector<NativeFrame> native;
  const bool is_whole = space_.Unwind(registers, copy, native);
  return WithPython(tid, native, is_whole);
}

bool ProcessStacks::UnwindNow(pid_t tid, const Registers& registers, std::vector<NativeFrame>& native) const {
  const uint64_t top = registers.values[kStackPointer];
  for (const size_t size : {kUsualStackBytes, kStackBytesFromMemory}) {
    const std::string bytes = ReadMemory(tid, top, size);
    native.clear();
    if (space_.Unwind(registers, {top, bytes}, native)) return true;
    if (bytes.size() < size) break;
  }
  return false;
}

Stack ProcessStacks::TakeNow(pid_t tid, const Registers& registers) {
  std::vector<NativeFrame> native;
  const bool is_whole = UnwindNow(tid, registers, native);
  return WithPython(tid, native, is_whole);
}

Stack ProcessStacks::TakeWaiting(pid_t tid, const std::optional<Registers>& blocked, PastWaits& past) {
  std::vector<NativeFrame> native;
  if (blocked) {
    if (!UnwindNow(tid, *blocked, native)) return WithPython(tid, native, false);
    std::erase_if(past, [&](const PastWait& wait) { return wait.frames == native; });
    past.insert(past.begin(), {*blocked, native});
    past.resize(std::min(past.size(), kMostPastWaits));
    return WithPython(tid, native, true);
  }
  // Any other call would have overwritten the return address at which the two part.
  for (const PastWait& wait : past) {
    if (UnwindNow(tid, wait.registers, native) && native == wait.frames) return WithPython(tid, native, true);
  }
  return WithPython(tid, {}, true);
}

}  // namespace gpuvet::profile
