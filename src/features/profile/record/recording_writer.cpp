#include "features/profile/record/recording_writer.h"

#include <zstd.h>

#include <algorithm>

#include "base/files.h"
#include "base/protobuf.h"
#include "features/profile/unwind/symbols.h"

namespace gpuvet::profile {
namespace {

constexpr size_t kMostInTable = 60'000;
constexpr size_t kMostStrings = 20'000;
// What a frame's key ends with, unless that is a line.
constexpr uint64_t kOfModule = UINT64_MAX, kOfPythonCode = UINT64_MAX - 1, kOfJit = UINT64_MAX - 2;
constexpr size_t kFullChunk = kMiB;
constexpr size_t kMostUnwrittenChunks = 64;

void KeepSmall(auto& table, size_t most) {
  if (table.size() >= most) table.clear();
}

// With its checksum, a chunk that was written only in part is known as such.
std::string Compressed(std::string_view chunk) {
  const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, 6);
  std::string packed(ZSTD_compressBound(chunk.size()), '\0');
  const size_t size = ZSTD_compress2(context.get(), packed.data(), packed.size(), chunk.data(), chunk.size());
  packed.resize(ZSTD_isError(size) != 0 ? 0 : size);
  return packed;
}

}  // namespace

RecordingWriter::RecordingWriter(Fd file)
    : file_(std::move(file)), namer_([this] { LookUpNames(); }), file_writer_([this] { WriteChunks(); }) {}

RecordingWriter::~RecordingWriter() { (void)Finish(Now()); }

void RecordingWriter::Put(RecordKind kind, std::span<const uint64_t> numbers) {
  const std::lock_guard lock(chunk_mutex_);
  protobuf::AddPacked(chunk_, static_cast<uint32_t>(kind), numbers);
  if (chunk_.size() >= kFullChunk) Flush();
}

void RecordingWriter::PutAt(RecordKind kind, int64_t time_us, std::initializer_list<uint64_t> numbers) {
  const std::lock_guard lock(chunk_mutex_);
  std::array<uint64_t, 8> all = {protobuf::ZigZag(time_us - std::exchange(last_time_us_, time_us))};
  const auto* end = std::copy(numbers.begin(), numbers.end(), all.begin() + 1);
  protobuf::AddPacked(chunk_, static_cast<uint32_t>(kind), {all.cbegin(), end});
  if (chunk_.size() >= kFullChunk) Flush();
}

uint64_t RecordingWriter::Intern(std::string_view text) {
  if (text.empty()) return 0;
  const std::lock_guard lock(chunk_mutex_);
  KeepSmall(strings_, kMostStrings);
  const auto [entry, is_new] = strings_.try_emplace(std::string(text), string_count_ + 1);
  if (is_new) protobuf::AddBytes(chunk_, static_cast<uint32_t>(RecordKind::kString), text);
  string_count_ += is_new ? 1 : 0;
  return entry->second;
}

void RecordingWriter::PutName(uint64_t frame, const Key& name, bool is_python) {
  const std::lock_guard lock(chunk_mutex_);
  const auto step = static_cast<int64_t>(frame - std::exchange(last_named_frame_, frame));
  Put(RecordKind::kName,
      {protobuf::ZigZag(step), string_count_ - name[0], name[1], name[2], is_python ? 1U : 0U});
}

uint64_t RecordingWriter::NamedFrame(std::string_view function, std::string_view file, int64_t line,
                                     bool is_python) {
  const Key key = {Intern(function), Intern(file), static_cast<uint64_t>(std::max<int64_t>(line, 0))};
  const auto [entry, is_new] = frames_.try_emplace(key, frame_count_ + 1);
  if (!is_new) return entry->second;
  Put(RecordKind::kFrame, {0, 0});
  PutName(++frame_count_, key, is_python);
  return frame_count_;
}

void RecordingWriter::AskForName(Unnamed unnamed) {
  const std::lock_guard lock(mutex_);
  unnamed_.push_back(std::move(unnamed));
  changed_.notify_all();
}

uint64_t RecordingWriter::FrameOf(const PythonFrame& frame) {
  uint64_t& id = frames_[{frame.code->serial, static_cast<uint64_t>(frame.line), kOfPythonCode}];
  if (id == 0) id = NamedFrame(frame.code->function, frame.code->file, frame.line, true);
  return id;
}

uint64_t RecordingWriter::JitFrameOf(const JitProcess& process, uint64_t address) {
  uint64_t& id = frames_[{process.key(), address, kOfJit}];
  if (id != 0) return id;
  Put(RecordKind::kFrame, {0, 0});
  PutName(id = ++frame_count_, {Intern(kUnknownFrame), 0, 0}, false);
  AskForName({id, nullptr, nullptr, address, process});
  return id;
}

uint64_t RecordingWriter::FrameOf(const NativeFrame& frame) {
  if (frame.module == nullptr) return NamedFrame(kUnknownFrame, "", 0, false);
  const auto id_at = [&](uint64_t address) -> uint64_t& {
    return frames_[{reinterpret_cast<uint64_t>(frame.module), address, kOfModule}];
  };
  uint64_t& id = id_at(frame.address);
  if (id != 0) return id;
  const uint64_t address = frame.module->Representative(frame.address);
  if (id = id_at(address); id != 0) return id;
  id = id_at(address) = ++frame_count_;
  Put(RecordKind::kFrame, {Intern(frame.module->path()), address});
  AskForName({id, frame.module, frame.module->file(), address});
  return frame_count_;
}

uint64_t RecordingWriter::NodeOf(uint64_t parent, uint64_t frame) {
  const auto [entry, is_new] = nodes_.try_emplace(parent << 32 | frame, node_count_ + 1);
  if (is_new) Put(RecordKind::kNode, {++node_count_ - parent, frame == frame_count_ ? 0 : frame});
  return entry->second;
}

uint64_t RecordingWriter::Intern(const Stack& stack, const char* innermost) {
  KeepSmall(frames_, kMostInTable);
  KeepSmall(nodes_, kMostInTable);
  uint64_t node = stack.is_whole ? 0 : NodeOf(0, NamedFrame(kCutFrame, "", 0, false));
  const auto is_python = [](const Stack::Frame& frame) { return std::holds_alternative<PythonFrame>(frame); };
  const auto innermost_python = std::ranges::find_if(stack.frames, is_python);
  const auto last = stack.frames.begin() + static_cast<ptrdiff_t>(stack.frames_of_gil_wait);
  for (auto frame = stack.frames.end(); frame > last;) {
    const auto* native = std::get_if<NativeFrame>(&*--frame);
    if (native == nullptr) {
      node = NodeOf(node, FrameOf(std::get<PythonFrame>(*frame)));
    } else if (native->module == nullptr && stack.jit) {
      node = NodeOf(node, JitFrameOf(*stack.jit, native->address));
    } else {
      node = NodeOf(node, FrameOf(*native));
    }
    if (frame != innermost_python) continue;
    if (stack.lacks_inner_calls) node = NodeOf(node, NamedFrame(kBriefFrame, "", 0, false));
    if (stack.collects_garbage) node = NodeOf(node, NamedFrame(kGcFrame, "", 0, false));
  }
  if (stack.frames_of_gil_wait > 0) node = NodeOf(node, NamedFrame(kGilFrame, "", 0, false));
  return innermost != nullptr ? NodeOf(node, NamedFrame(innermost, "", 0, false)) : node;
}

void RecordingWriter::PutNames(const Unnamed& unnamed, Symbols& symbols, bool with_lines) {
  const auto stored = [](int64_t line) { return static_cast<uint64_t>(std::max<int64_t>(line, 0)); };
  // The C library's lines take long to read, and its inner names would only hide the calls that people know.
  with_lines = with_lines && !unnamed.module->IsCLibrary();
  const std::string function = symbols.FunctionAt(unnamed.address);
  const SourceLine source = with_lines ? symbols.LineAt(unnamed.address) : SourceLine();
  PutName(unnamed.frame, {Intern(function), Intern(source.file), stored(source.line)}, false);
  if (!with_lines) return;
  for (const auto& [symbol, from] : symbols.InlinedAt(unnamed.address))
    Put(RecordKind::kInlined,
        {unnamed.frame, Intern(Demangled(symbol)), Intern(from.file), stored(from.line)});
}

bool RecordingWriter::PutJitName(const Unnamed& unnamed, JitNames& names) {
  const std::string function = names.FunctionAt(unnamed.jit, unnamed.address);
  if (!function.empty()) PutName(unnamed.frame, {Intern(function), 0, 0}, false);
  return !function.empty();
}

void RecordingWriter::LookUpNames() try {
  JitNames jit_names;
  std::vector<Unnamed> unlisted;
  std::map<const Module*, Symbols> symbols;
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return !unnamed_.empty() || names_are_due_; });
    if (unnamed_.empty()) break;
    const Unnamed next = std::move(unnamed_.front());
    unnamed_.pop_front();
    // Lines can take seconds for a large library, and nobody should wait that long for a report.
    const bool has_time = Now() < lines_until_;
    lock.unlock();
    if (next.module != nullptr) {
      PutNames(
          next,
          symbols.try_emplace(next.module, next.file, next.module->path(), next.module->root()).first->second,
          has_time);
    } else if (!PutJitName(next, jit_names) && unlisted.size() < kMostInTable) {
      unlisted.push_back(next);
    }
    lock.lock();
  }
  const Time deadline = lines_until_;
  lock.unlock();
  // A list may be written only as its process ends.
  for (size_t i = 0; i < unlisted.size() && Now() < deadline; ++i) PutJitName(unlisted[i], jit_names);
} catch (const std::bad_alloc&) {
  Fail("there is too little memory for the names of functions");
}

void RecordingWriter::Fail(const char* why) {
  const std::lock_guard lock(mutex_);
  if (status_) status_ = Error{why};
}

void RecordingWriter::WriteChunks() try {
  Status written = Ok();
  std::unique_lock lock(mutex_);
  while (true) {
    if (!written && status_) status_ = written;
    changed_.wait(lock, [&] { return !unwritten_.empty() || finishing_; });
    if (unwritten_.empty()) break;
    const std::string chunk = std::move(unwritten_.front());
    unwritten_.pop_front();
    lock.unlock();
    if (written) written = WriteAll(file_.get(), Compressed(chunk), "the recording");
    lock.lock();
  }
} catch (const std::bad_alloc&) {
  Fail("there is too little memory to compress the recording");
}

void RecordingWriter::Flush() {
  const std::lock_guard chunk_lock(chunk_mutex_);
  const std::lock_guard lock(mutex_);
  if (unwritten_.size() >= kMostUnwrittenChunks && status_)
    status_ = Error{"the recording's disk does not keep up"};
  // Later chunks refer to earlier ones, so none may follow a gap.
  if (!chunk_.empty() && status_) unwritten_.push_back(std::move(chunk_));
  chunk_.clear();
  last_time_us_ = 0;
  changed_.notify_all();
}

bool RecordingWriter::failed() {
  const std::lock_guard lock(mutex_);
  return !status_;
}

Status RecordingWriter::Finish(Time deadline) {
  if (!namer_.joinable()) return status_;
  const auto tell = [&](bool& flag) {
    const std::lock_guard lock(mutex_);
    flag = true;
    lines_until_ = deadline;
    changed_.notify_all();
  };
  Flush();
  tell(names_are_due_);
  namer_.join();
  Flush();
  tell(finishing_);
  file_writer_.join();
  return status_;
}

}  // namespace gpuvet::profile
