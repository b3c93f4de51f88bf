#include "features/profile/unwind/python_stack.h"

#include <utf8proc.h>

#include <algorithm>
#include <atomic>

#include "base/format.h"
#include "base/text.h"

namespace gpuvet::profile {
namespace {

constexpr size_t kMostPythonThreads = 4096;
constexpr size_t kMostCodes = 20'000;
constexpr uint64_t kLongestText = 1024;
constexpr uint64_t kLongestLineTable = 262'144;
constexpr Duration kLongestPauseOfSearch = 20ms;

// What all versions share.
constexpr uint64_t kTypeAt = 8;
constexpr uint64_t kSizeAt = 16;
constexpr uint64_t kHashAt = 24;
constexpr uint64_t kTextStateAt = 32;
constexpr uint64_t kBytesAt = 32;
constexpr uint64_t kIdInPthread = 0x2d0;  // glibc's
constexpr uint64_t kInterpreterInThread = 16;
constexpr uint64_t kBytecodeInOldCode = 48;  // before 3.11 it is an object of its own
constexpr uint64_t kHolderInGil = 8;
constexpr uint8_t kFirstOwnerInC = 3;
constexpr uint64_t kFlagsInOldCode = 36, kFlagsInCode = 48;  // before 3.11, and from then on
constexpr uint32_t kResumableFlags = 0x2a0;  // CO_GENERATOR, CO_COROUTINE and CO_ASYNC_GENERATOR

void AppendUtf8(uint32_t code, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(static_cast<int32_t>(code), bytes.data()));
}

// Before 3.11 no symbol holds the version, and it is told by a function that came with it.
int MinorVersion(const std::map<std::string_view, ElfSymbol>& symbols, uint64_t bias, MemoryView& memory) {
  if (symbols.contains("Py_Version")) return memory.At<uint8_t>(symbols.at("Py_Version").address + bias + 2);
  if (symbols.contains("Py_NewRef")) return 10;
  if (symbols.contains("PyFrame_GetCode")) return 9;
  return symbols.contains("PyCode_NewWithPosOnlyArgs") ? 8 : 0;
}

}  // namespace

std::optional<Python> Python::Find(pid_t pid, const AddressSpace& space) {
  for (const auto& [end, mapping] : space.mappings()) {
    Module* module = mapping.module;
    if (module == nullptr || !module->IsPython()) continue;
    std::map<std::string_view, ElfSymbol> symbols;
    module->image().EachSymbol(true, [&](const ElfSymbol& symbol) { symbols[symbol.name] = symbol; });
    // A mapping begins at the page of its segment's start, so a place further in is translated.
    const uint64_t middle = (mapping.end - mapping.start) / 2;
    const auto address = module->image().AddressOf(mapping.file_offset + middle);
    // A program that links libpython has a copy of its data, and no interpreter.
    if (!address || (!symbols.contains("_PyEval_EvalFrameDefault") &&
                     !symbols.contains("PyEval_EvalFrameEx") && !Contains(module->name(), "pypy")))
      continue;
    const uint64_t bias = mapping.start + middle - *address;
    MemoryView memory(pid);
    Python python;
    python.module_ = module;
    python.loop_ = symbols["_PyEval_EvalFrameDefault"];
    python.runtime_ = symbols["_PyRuntime"].address + bias;
    python.code_type_ = symbols["PyCode_Type"].address + bias;
    if (!MayReadMemory(pid)) {
      python.problem_ =
          "Python's frames are missing, since its memory may not be read: see kernel.yama.ptrace_scope";
    } else if (const auto layout = LayoutOf(MinorVersion(symbols, bias, memory), python.runtime_, memory)) {
      python.layout_ = *layout;
    } else if (memory.At(python.code_type_) != 0 || Contains(module->name(), "pypy")) {
      python.problem_ =
          Format("{} is not CPython 3.8 to 3.14 with the GIL, so it has only native frames", module->path());
    } else {
      continue;  // it has ended, or is not loaded in full yet
    }
    return python;
  }
  return std::nullopt;
}

bool Python::IsThread(MemoryView& memory, uint64_t state, pid_t inner_tid) const {
  const uint64_t id = memory.At(state + layout_.thread_id);
  return (layout_.minor_version >= 11 ? static_cast<pid_t>(id) : memory.At<pid_t>(id + kIdInPthread)) ==
         inner_tid;
}

uint64_t Python::FindThread(MemoryView& memory, pid_t inner_tid, KnownThread& known) const {
  auto& [state, misses, looked_at, pages, links] = known;
  // Many threads never run Python, and the list is not walked for each of their samples.
  if (state != 0 ? IsThread(memory, state, inner_tid)
                 : Now() - looked_at < std::min<Duration>(misses * 200us, kLongestPauseOfSearch))
    return state;
  looked_at = Now();
  size_t seen = 0;
  for (uint64_t interpreter = memory.At(runtime_ + layout_.first_interpreter);
       interpreter != 0 && ++seen < kMostPythonThreads;
       interpreter = memory.At(interpreter + layout_.next_interpreter)) {
    for (state = memory.At(interpreter + layout_.first_thread); state != 0 && ++seen < kMostPythonThreads;
         state = memory.At(state + layout_.next_thread)) {
      // Before 3.12, the state of a thread that is starting has its parent's id, and no frame.
      if (IsThread(memory, state, inner_tid) && TopFrameOf(memory, state) != 0) return state;
    }
  }
  ++misses;
  return state = 0;
}

uint64_t Python::TopFrameOf(MemoryView& memory, uint64_t state) const {
  const uint64_t top = memory.At(state + layout_.top_frame);
  // These two go through a record on the native stack.
  if (layout_.minor_version == 11) return memory.At(top + 8);
  return layout_.minor_version == 12 ? memory.At(top) : top;
}

std::string Python::TextAt(MemoryView& memory, uint64_t address) const {
  const auto state = memory.At<uint8_t>(address + kTextStateAt);
  const size_t width = state >> 2 & 7;
  const bool is_compact = (state & 0x20) != 0;
  const bool is_ascii = (state & 0x40) != 0;
  if (!is_compact || (width != 1 && width != 2 && width != 4)) return "?";
  uint64_t header = is_ascii ? 48 : 72;
  if (layout_.minor_version >= 12) header = is_ascii ? 40 : 56;
  const std::string units =
      memory.Bytes(address + header, std::min(memory.At(address + kSizeAt), kLongestText) * width);
  std::string text;
  for (size_t at = 0; at + width <= units.size(); at += width) {
    uint32_t code = 0;
    std::memcpy(&code, &units[at], width);
    AppendUtf8(code, text);
  }
  return text;
}

void Python::IndexBytecode(MemoryView& memory, const std::shared_ptr<PythonCode>& code) {
  const bool is_inside = layout_.minor_version >= 11;
  const uint64_t holder = is_inside ? code->address : memory.At(code->address + kBytecodeInOldCode);
  code->bytecode = holder + (is_inside ? layout_.bytecode : kBytesAt);
  code->bytecode_end = code->bytecode + memory.At<uint32_t>(holder + kSizeAt) * uint64_t{is_inside ? 2U : 1U};
  // What was here before has been freed, but for functions that share their bytecode, as they can in 3.10.
  for (auto old = by_bytecode_.lower_bound(code->bytecode);
       old != by_bytecode_.end() && old->first < code->bytecode_end;) {
    const bool shares = old->first == code->bytecode && old->second->address != code->address;
    old = shares ? std::next(old) : by_bytecode_.erase(old);
  }
  by_bytecode_.emplace(code->bytecode, code);
}

std::shared_ptr<const PythonCode> Python::CodeAt(MemoryView& memory, uint64_t address, Time trusted_since) {
  static std::atomic<uint64_t> last_serial = 0;
  if (std::max(codes_.size(), by_bytecode_.size()) > kMostCodes) {
    codes_.clear();
    by_bytecode_.clear();
  }
  std::shared_ptr<PythonCode>& code = codes_[address];
  if (code != nullptr && code->checked_at >= trusted_since) return code;
  if (memory.At(address + kTypeAt) != code_type_) return code = nullptr;
  const uint64_t name = memory.At(address + layout_.function_name);
  const std::array parts = {name, memory.At(address + layout_.file_name),
                            memory.At(address + layout_.line_table), memory.At(name + kHashAt),
                            uint64_t{memory.At<uint32_t>(address + layout_.first_line)}};
  if (code == nullptr || code->parts != parts) {
    const auto flags =
        memory.At<uint32_t>(address + (layout_.minor_version >= 11 ? kFlagsInCode : kFlagsInOldCode));
    code = std::make_shared<PythonCode>(PythonCode{
        TextAt(memory, parts[0]), TextAt(memory, parts[1]),
        memory.Bytes(parts[2] + kBytesAt, std::min(memory.At(parts[2] + kSizeAt), kLongestLineTable)),
        memory.At<int32_t>(address + layout_.first_line), (flags & kResumableFlags) != 0, parts});
    code->serial = ++last_serial;
    code->address = address;
    IndexBytecode(memory, code);
  }
  code->checked_at = Now();
  return code;
}

std::optional<PythonFrame> Python::FrameRunning(uint64_t word, std::span<const uint64_t> others) const {
  // The first instruction does not count: that pointer is kept around for long.
  const auto after = by_bytecode_.lower_bound(word);
  if (after == by_bytecode_.begin()) return std::nullopt;
  auto found = by_bytecode_.lower_bound(std::prev(after)->first);
  if (std::next(found) != after) {
    found = std::find_if(
        found, after, [&](const auto& one) { return std::ranges::count(others, one.second->address) > 0; });
  }
  if (found == after || word > found->second->bytecode_end) return std::nullopt;
  const PythonCode& code = *found->second;
  return PythonFrame{found->second, PythonLine(layout_.minor_version, code.line_table, code.first_line,
                                               static_cast<int64_t>(word - code.bytecode) - 2)};
}

// The flag is the whole interpreter's, and the thread that collects is the one that took the GIL last.
bool Python::CollectsGarbage(MemoryView& memory, uint64_t state) const {
  const uint64_t interpreter = memory.At(state + kInterpreterInThread);
  if (memory.At<int32_t>((layout_.minor_version == 8 ? runtime_ : interpreter) + layout_.collecting) != 1)
    return false;
  const uint64_t gil =
      layout_.minor_version >= 12 ? memory.At(interpreter + layout_.gil) : runtime_ + layout_.gil;
  return memory.At(gil + kHolderInGil) == state;
}

Python::Link Python::LinkAt(MemoryView& memory, uint64_t frame) const {
  // Before 3.11 a frame is an object, which has lost its references and its caller once it has returned.
  if (layout_.minor_version < 11 && memory.At(frame) == 0) return {frame};
  const uint64_t instruction = frame + layout_.instruction;
  // From 3.14 on, the low bits of the code's address are tags.
  return {frame, memory.At(frame + layout_.code) & ~uint64_t{3},
          layout_.minor_version >= 11 ? memory.At(instruction) : memory.At<uint32_t>(instruction),
          memory.At(frame + layout_.previous_frame)};
}

std::optional<PythonFrame> Python::FrameOf(MemoryView& memory, const Link& link, Time trusted_since) {
  std::shared_ptr<const PythonCode> code = CodeAt(memory, link.code, trusted_since);
  if (code == nullptr) return std::nullopt;
  const int version = layout_.minor_version;
  const int64_t bytes_per_unit = version == 10 ? 2 : 1;
  const int64_t offset = version >= 11 ? static_cast<int64_t>(link.instruction - link.code - layout_.bytecode)
                                       : static_cast<int32_t>(link.instruction) * bytes_per_unit;
  auto& last = code->last_offset_and_line;
  if (!last || last->first != offset)
    last = {offset, PythonLine(version, code->line_table, code->first_line, offset)};
  const int64_t line = last->second;
  return PythonFrame{std::move(code), line, link.is_entry};
}

Python::Chain Python::FollowChain(pid_t pid, pid_t inner_tid, KnownThread& known, Time trusted_since) {
  const int version = layout_.minor_version;
  MemoryView memory(pid);
  memory.Prefetch(known.pages);
  const uint64_t state = problem_.empty() ? FindThread(memory, inner_tid, known) : 0;
  if (state == 0) {
    known.pages.clear();
    return {};
  }
  Chain chain{.stack = {.collects_garbage = CollectsGarbage(memory, state)}};
  std::vector<PythonFrame>& frames = chain.stack.frames;
  const uint64_t top = TopFrameOf(memory, state);
  if (top == 0) return {};
  size_t steps = 0;
  for (uint64_t frame = top; frame != 0; frame = memory.At(frame + layout_.previous_frame)) {
    if (frames.size() == kMostPythonFrames) return chain;
    if (++steps == 3 * kMostPythonFrames) return {.is_torn = true};
    const auto mark = version >= 11 ? memory.At<uint8_t>(frame + layout_.entry_mark) : uint8_t{1};
    if (version >= 12 && mark >= kFirstOwnerInC) {
      if (!frames.empty()) frames.back().is_entry = chain.links.back().is_entry = true;
      continue;
    }
    Link& link = chain.links.emplace_back(LinkAt(memory, frame));
    link.is_entry = version < 12 && mark != 0;
    std::optional<PythonFrame> running = FrameOf(memory, link, trusted_since);
    if (!running) return {.is_torn = true};
    frames.push_back(std::move(*running));
  }
  // A generator forgets its caller as it yields.
  chain.is_torn = !frames.empty() && frames.back().code->is_resumable;
  if (!frames.empty()) known.pages = memory.used_pages();
  return chain;
}

// A frame of the last whole stack is still alive if its caller is, and has not moved on.
PythonStack Python::OuterCallsOf(pid_t pid, const KnownThread& known, Time trusted_since) {
  MemoryView memory(pid);
  memory.Prefetch(known.pages);
  PythonStack stack{.lacks_inner_calls = true};
  for (auto before = known.links.rbegin(); before != known.links.rend(); ++before) {
    Link link = LinkAt(memory, before->frame);
    link.is_entry = before->is_entry;
    if (link.code != before->code || link.previous != before->previous) break;
    std::optional<PythonFrame> frame = FrameOf(memory, link, trusted_since);
    if (!frame) break;
    stack.frames.push_back(std::move(*frame));
    if (link.instruction != before->instruction) break;
  }
  std::ranges::reverse(stack.frames);
  return stack;
}

PythonStack Python::StackOf(pid_t pid, pid_t inner_tid, Duration trust_for) {
  constexpr int kAttempts = 3;
  const Time trusted_since = Now() - trust_for;
  if (threads_.size() > kMostPythonThreads) threads_.clear();
  KnownThread& known = threads_[inner_tid];
  Chain chain;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    chain = FollowChain(pid, inner_tid, known, trusted_since);
    if (chain.is_torn || chain.links.empty()) continue;
    // One that is cut has no root from which to check it later.
    known.links = chain.links.size() < kMostPythonFrames ? std::move(chain.links) : std::vector<Link>();
    return std::move(chain.stack);
  }
  if (!chain.is_torn) return {};
  // Without any, the thread's first function may truly be a generator.
  PythonStack outer = OuterCallsOf(pid, known, trusted_since);
  return outer.frames.empty() ? std::move(chain.stack) : std::move(outer);
}

}  // namespace gpuvet::profile
