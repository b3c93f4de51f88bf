#include "features/profile/report/recording_reader.h"

#include <zstd.h>

#include <algorithm>

#include "base/byte_stream.h"
#include "base/files.h"
#include "base/format.h"
#include "base/protobuf.h"
#include "base/secrets.h"
#include "features/profile/report/cuda_records.h"
#include "features/profile/report/finish_run.h"

namespace gpuvet::profile {
namespace {

constexpr size_t kDeepestStack = 4096;
constexpr size_t kMostInlined = 64;
constexpr size_t kLongestString = 8192;
constexpr int64_t kRoundingUs = 2;
// Spans and ranges. Until CUDA starts, it is not known whether they will be needed.
constexpr size_t kMostKeptBeforeCuda = 500'000;
constexpr size_t kMostBytesBeforeCuda = 128 * kMiB;
// In the tracks of all threads. Past this they are made coarser.
constexpr size_t kMostMoments = 2'000'000;

using Numbers = std::array<uint64_t, 6>;

size_t BytesOf(const Range& range) { return sizeof range + range.name.size(); }

// The records of one file, by that file's own numbers.
class Records {
 public:
  Records(Profile& profile, Run& run) : profile_(profile), run_(run), cuda_(strings_, run.cuda) {}

  // False if it makes no sense.
  bool TakeChunk(std::string_view chunk);
  void MoveIntoProfile();
  [[nodiscard]] bool is_too_large() const {
    return profile_.bytes_held + kept_bytes_ + timeline_bytes_ + passing_bytes_ + cuda_.BytesInRun() >
           profile_.most_bytes_held;
  }
  [[nodiscard]] Error TooLarge() const {
    return {Format("{} more than the limit of {} MiB to read; text, folded and pprof take the least",
                   profile_.runs.empty() ? "it takes" : "with the recordings before it, it takes",
                   profile_.most_bytes_held / kMiB)};
  }

 private:
  struct Inlined {
    uint64_t function = 0;
    uint64_t call_file = 0;
    uint64_t call_line = 0;
  };
  struct StoredFrame {
    uint64_t module = 0;
    uint64_t address = 0;
    uint64_t function = 0;
    uint64_t file = 0;
    uint64_t line = 0;
    bool is_python = false;
  };

  bool Take(RecordKind kind, const Numbers& numbers);
  bool TakeName(const Numbers& numbers);
  bool TakeTimed(RecordKind kind, const Numbers& numbers);
  void AddSpan(size_t thread, Span span);
  void AddToTrack(size_t thread, const Span& span);
  void AddRange(Range range, bool is_finished);
  std::vector<uint32_t> AddFrames(size_t number);
  bool IsKeptEarly() {
    return run_.cuda.processes.empty() && ++kept_early_ <= kMostKeptBeforeCuda &&
           timeline_bytes_ < kMostBytesBeforeCuda;
  }
  [[nodiscard]] bool AreStrings(auto... ids) const { return ((ids < strings_.size()) && ...); }

  Profile& profile_;
  Run& run_;
  std::vector<std::string> strings_ = {""};
  std::vector<StoredFrame> frames_ = {{}};
  std::unordered_map<uint64_t, std::vector<Inlined>> inlined_;  // by frame
  std::vector<Node> nodes_ = {{}};
  std::vector<uint16_t> depths_ = {0};
  std::vector<bool> has_python_ = {false};  // by node
  std::vector<Span> last_waits_;            // by thread
  size_t moments_ = 0;
  int64_t grid_us_ = 1;
  std::map<std::pair<uint64_t, uint64_t>, Range> open_ranges_;
  CudaRecords cuda_;
  size_t kept_early_ = 0;
  size_t early_ranges_ = 0;
  uint64_t last_named_ = 0;
  std::optional<bool> has_plain_names_;
  int64_t time_us_ = 0;
  size_t kept_bytes_ = 0;      // in the run
  size_t timeline_bytes_ = 0;  // in the run, which keeps them only if it has a timeline
  size_t passing_bytes_ = 0;  // until the file is read, with the most that it can add to the profile's tables
};

bool Records::TakeChunk(std::string_view chunk) {
  time_us_ = 0;
  while (!chunk.empty() && !is_too_large()) {
    const std::optional<protobuf::Field> record = protobuf::TakeField(chunk);
    if (!record || record->type != protobuf::kLengthDelimited) return false;
    const auto kind = static_cast<RecordKind>(record->number);
    if (kind > kLastKind) continue;
    if (kind == RecordKind::kCudaWork) {
      if (!cuda_.TakeWork(record->bytes)) return false;
    } else if (kind == RecordKind::kString) {
      passing_bytes_ +=
          kBytesPerEntry + strings_.emplace_back(record->bytes.substr(0, kLongestString)).size();
    } else {
      Numbers numbers{};
      size_t count = 0;
      for (std::string_view packed = record->bytes; !packed.empty();) {
        const std::optional<uint64_t> number = protobuf::TakeVarint(packed);
        if (!number) return false;
        if (count < numbers.size()) numbers.at(count++) = *number;
      }
      if (!Take(kind, numbers)) return false;
    }
  }
  return true;
}

bool Records::Take(RecordKind kind, const Numbers& numbers) {
  const auto [first, second, third, fourth, fifth, sixth] = numbers;
  const auto bounded = [](uint64_t number) {
    return static_cast<int64_t>(std::min<uint64_t>(number, kLongestSpanUs));
  };
  switch (kind) {
    case RecordKind::kFact:
      if (!AreStrings(first, second)) return false;
      run_.facts[strings_[first]] = strings_[second];
      kept_bytes_ += 2 * kBytesPerEntry + strings_[first].size() + strings_[second].size();
      break;
    case RecordKind::kFrame:
      if (!AreStrings(first)) return false;
      frames_.push_back({first, second});
      // The profile has each text twice, and a frame without a name is named after its module.
      passing_bytes_ += 4 * (kBytesPerEntry + strings_[first].size());
      break;
    case RecordKind::kName:
      if (!TakeName(numbers)) return false;
      break;
    case RecordKind::kNode:
      if (first == 0 || first > nodes_.size() || second >= frames_.size() ||
          depths_[nodes_.size() - first] >= kDeepestStack)
        return false;
      depths_.push_back(depths_[nodes_.size() - first] + 1);
      nodes_.push_back({static_cast<uint32_t>(nodes_.size() - first),
                        static_cast<uint32_t>(second == 0 ? frames_.size() - 1 : second)});
      has_python_.push_back(has_python_[nodes_.back().parent] || frames_[nodes_.back().frame].is_python);
      break;
    case RecordKind::kThread: {
      if (first > run_.threads.size() || !AreStrings(fourth)) return false;
      Thread& thread = first == run_.threads.size() ? run_.threads.emplace_back() : run_.threads[first];
      thread.pid = bounded(second);
      thread.tid = bounded(third);
      thread.name = strings_[fourth].substr(0, kBytesPerEntry);
      last_waits_.resize(run_.threads.size());
      kept_bytes_ += sizeof thread;
      break;
    }
    case RecordKind::kInlined:
      if (first >= frames_.size() || !AreStrings(second, third)) return false;
      if (inlined_[first].size() < kMostInlined) inlined_[first].push_back({second, third, fourth});
      passing_bytes_ += 4 * (kBytesPerEntry + strings_[second].size() + strings_[third].size() +
                             strings_[frames_[first].module].size());
      break;
    case RecordKind::kProcess: {
      Process& process = run_.processes[bounded(first)];
      process = {bounded(second),
                 third != 0,
                 fourth == 0 ? std::nullopt : std::optional(bounded(fourth) - 1),
                 bounded(fifth),
                 static_cast<double>(bounded(sixth)) / 100,
                 std::move(process.memory)};
      kept_bytes_ += kBytesPerEntry + sizeof process;
      break;
    }
    case RecordKind::kPauses:
      if (first >= run_.threads.size()) return false;
      if (!profile_.selection.Holds(run_.wall_us)) return true;
      run_.threads[first].short_waits_us += bounded(second);
      run_.threads[first].preempted_us += bounded(third);
      return true;
    case RecordKind::kNote:
      if (!AreStrings(first)) return false;
      kept_bytes_ += kBytesPerEntry + run_.notes.emplace_back(strings_[first]).size();
      break;
    case RecordKind::kLost:
      run_.lost_samples += bounded(first);
      run_.lost_events += bounded(second);
      run_.cuda.lost += bounded(third);
      return true;
    case RecordKind::kCudaProcess:
    case RecordKind::kCudaTrack:
    case RecordKind::kCudaEnd:
      if (!cuda_.Take(kind, numbers)) return false;
      kept_bytes_ += sizeof(CudaTrack);
      break;
    default: return TakeTimed(kind, numbers);
  }
  passing_bytes_ += kBytesPerEntry;
  return true;
}

bool Records::TakeName(const Numbers& numbers) {
  const auto [frame_step, function_back, file, line, is_python, unused] = numbers;
  // The first writers of version 1 stored the frame and the function themselves. Read as steps, their first
  // name would be of a frame before the first, or have the first string of all.
  if (!has_plain_names_)
    has_plain_names_ = frame_step % 2 == 1 || (frame_step + 1 == frames_.size() &&
                                               function_back + 2 >= strings_.size() && function_back > 1);
  last_named_ =
      *has_plain_names_ ? frame_step : last_named_ + static_cast<uint64_t>(protobuf::UnZigZag(frame_step));
  if (last_named_ >= frames_.size() || !AreStrings(function_back, file)) return false;
  StoredFrame& frame = frames_[last_named_];
  frame = {
      frame.module, frame.address, *has_plain_names_ ? function_back : strings_.size() - 1 - function_back,
      file,         line,          is_python != 0};
  passing_bytes_ += 2 * (strings_[frame.function].size() + 2 * strings_[frame.file].size());
  return true;
}

bool Records::TakeTimed(RecordKind kind, const Numbers& numbers) {
  const auto [step, thread, subject, amount, last, unused] = numbers;
  if (step > 2 * kLongestRunUs || (time_us_ += protobuf::UnZigZag(step)) < 0 || time_us_ > kLongestRunUs)
    return false;
  run_.wall_us = std::max(run_.wall_us, time_us_);
  const Selection& selection = profile_.selection;
  const int64_t shown_us = time_us_ - selection.from_us;
  const bool is_reading = kind == RecordKind::kGpu || kind == RecordKind::kMemory ||
                          kind == RecordKind::kStolen || kind == RecordKind::kLateWakes;
  if (kind == RecordKind::kTick || (is_reading && !selection.Holds(time_us_))) return true;
  if (kind == RecordKind::kGpu) {
    const auto value = [](uint64_t stored) {
      return stored == 0 ? std::nullopt : std::optional<int64_t>(static_cast<uint32_t>(stored - 1));
    };
    run_.gpus[static_cast<uint16_t>(thread)].push_back(
        {shown_us, value(subject), value(amount), value(last)});
    kept_bytes_ += sizeof(GpuReading);
    return true;
  }
  if (kind == RecordKind::kMemory) {
    const auto process = run_.processes.find(static_cast<int64_t>(thread));
    if (process != run_.processes.end())
      process->second.memory.push_back({shown_us, static_cast<int64_t>(subject & INT64_MAX)});
    kept_bytes_ += sizeof(Process::Memory);
    return true;
  }
  if (thread >= run_.threads.size()) return false;
  if (kind == RecordKind::kStolen) {
    run_.stolen_us = std::min(run_.stolen_us + static_cast<int64_t>(subject % kLongestSpanUs), kLongestRunUs);
    return true;
  }
  if (kind == RecordKind::kLateWakes) {
    std::vector<Thread::LateWakes>& readings = run_.threads[thread].late_wakes;
    if (readings.empty() || readings.back().time_us < shown_us)
      readings.push_back({shown_us, static_cast<int64_t>(subject % kLongestRunUs)});
    kept_bytes_ += sizeof(Thread::LateWakes);
    return true;
  }
  if (kind == RecordKind::kExit) {
    run_.threads[thread].exit_us = shown_us;
    return true;
  }
  if (kind == RecordKind::kSample || kind == RecordKind::kWait) {
    if (subject >= nodes_.size() || amount > kLongestSpanUs) return false;
    AddSpan(thread, {time_us_, static_cast<int64_t>(amount), static_cast<uint32_t>(subject),
                     kind == RecordKind::kWait});
    return true;
  }
  if (!AreStrings(subject)) return false;
  const Range range{strings_[subject].empty() ? "(no name)" : strings_[subject], thread, shown_us};
  const auto key = std::pair(
      (amount & kRangeOfProcess) != 0 ? static_cast<uint64_t>(run_.threads[thread].pid) : thread, amount);
  if (kind == RecordKind::kMark) {
    AddRange(range, true);
  } else if (kind == RecordKind::kBegin) {
    const auto [open, is_new] = open_ranges_.try_emplace(key);
    if (!is_new) passing_bytes_ -= 2 * BytesOf(open->second);
    // Its name may go into the totals too, when the file ends.
    passing_bytes_ += 2 * BytesOf(open->second = range);
  } else if (auto open = open_ranges_.extract(key)) {
    passing_bytes_ -= 2 * BytesOf(open.mapped());
    open.mapped().length_us = std::max<int64_t>(shown_us - open.mapped().start_us, 0);
    AddRange(std::move(open.mapped()), true);
  }
  return true;
}

void Records::AddToTrack(size_t thread_number, const Span& span) {
  WallTrack& track = run_.threads[thread_number].track;
  if (track.grid_us() < grid_us_) track.Coarsen(grid_us_);
  moments_ -= track.moments().size();
  span.is_wait ? track.AddWait(span.end_us, span.length_us, span.node)
               : track.AddSample(span.end_us, span.length_us, span.node);
  moments_ += track.moments().size();
  while (moments_ > kMostMoments) {
    grid_us_ = std::max<int64_t>(2 * grid_us_, 2000);
    moments_ = 0;
    for (Thread& thread : run_.threads) {
      thread.track.Coarsen(grid_us_);
      moments_ += thread.track.moments().size();
    }
  }
}

void Records::AddSpan(size_t thread_number, Span span) {
  if (const Selection& selection = profile_.selection; selection.limits_time()) {
    const int64_t start_us = std::max(span.end_us - span.length_us, selection.from_us);
    const int64_t end_us = std::min(span.end_us, selection.to_us.value_or(INT64_MAX));
    if (end_us <= start_us) return;
    span.end_us = end_us - selection.from_us;
    span.length_us = end_us - start_us;
  }
  Thread& thread = run_.threads[thread_number];
  thread.first_seen_us = std::min(thread.first_seen_us, span.end_us - span.length_us);
  if (thread.is_main() || has_python_[span.node] || !thread.track.moments().empty())
    AddToTrack(thread_number, span);
  Cost cost{.samples = 1, .cpu_us = span.length_us};
  if (span.is_wait) {
    // A long wait is written in parts, so that a kill loses only the last.
    Span& wait = last_waits_[thread_number];
    const bool goes_on =
        wait.node == span.node && std::abs(span.end_us - span.length_us - wait.end_us) <= kRoundingUs;
    wait = {span.end_us, span.length_us + (goes_on ? wait.length_us : 0), span.node};
    cost = {.wait_us = span.length_us,
            .longest_wait_us = wait.length_us,
            .longest_wait_at_us = std::max<int64_t>(wait.end_us - wait.length_us, 0)};
  }
  const auto [entry, is_new] = thread.costs.try_emplace(span.node);
  for (Cost* sum : {&entry->second, &thread.total, &run_.total}) sum->Add(cost);
  if (run_.has_timeline || cuda_.is_reading() || IsKeptEarly()) {
    thread.spans.push_back(span);
    timeline_bytes_ += sizeof span;
  }
  cuda_.Hold(sizeof span);
  kept_bytes_ += is_new ? kBytesPerEntry : 0;
}

void Records::AddRange(Range range, bool is_finished) {
  if (!profile_.selection.Holds(range.start_us + profile_.selection.from_us)) return;
  const size_t size = BytesOf(range);
  if (run_.CountRange(range, is_finished)) kept_bytes_ += size;
  cuda_.Hold(size);
  // One that was open while CUDA was read may hold its launches.
  if (run_.has_timeline || profile_.selection.limits_threads() ||
      (++early_ranges_ <= kMostKeptBeforeCuda && timeline_bytes_ < kMostBytesBeforeCuda) ||
      (!run_.cuda.processes.empty() &&
       range.start_us * 1000 <= run_.cuda.read_until_ns.value_or(INT64_MAX))) {
    run_.ranges.push_back(std::move(range));
    timeline_bytes_ += size;
  } else {
    run_.has_all_ranges = false;
  }
}

// The frame's function, and those that were inlined into it there.
std::vector<uint32_t> Records::AddFrames(size_t number) {
  const StoredFrame& frame = frames_[number];
  Function function{strings_[frame.function], strings_[frame.is_python ? frame.file : frame.module],
                    frame.is_python};
  // The profiler was killed before it had looked the name up.
  if (function.name.empty()) function.name = Format("{}+{:#x}", function.HomeName(), frame.address);
  std::vector<uint32_t> ids;
  if (const auto calls = inlined_.find(number); calls != inlined_.end()) {
    for (const Inlined& call : calls->second) {
      ids.push_back(
          profile_.AddFrame(function, strings_[call.call_file], static_cast<uint32_t>(call.call_line)));
      function.name = strings_[call.function];
    }
  }
  ids.push_back(profile_.AddFrame(function, strings_[frame.file], static_cast<uint32_t>(frame.line)));
  return ids;
}

void Records::MoveIntoProfile() {
  run_.wall_us = std::max(run_.wall_us, std::min(cuda_.end_ns() / 1000, kLongestRunUs));
  // After a loss, one that is open may only have lost its end.
  if (run_.lost_events > 0) open_ranges_.clear();
  const int64_t last_us = run_.wall_us - profile_.selection.from_us;
  std::map<int64_t, int64_t> process_ends_us;
  for (const Thread& thread : run_.threads)
    process_ends_us[thread.pid] = std::max(process_ends_us[thread.pid], thread.exit_us.value_or(last_us));
  for (auto& [key, range] : open_ranges_) {
    const Thread& thread = run_.threads[range.thread];
    const int64_t end_us =
        (key.second & kRangeOfProcess) != 0 ? process_ends_us[thread.pid] : thread.exit_us.value_or(last_us);
    range.length_us = std::max<int64_t>(end_us - range.start_us, 0);
    AddRange(std::move(range), false);
  }
  std::vector<std::vector<uint32_t>> frame_ids = {{0}};
  for (size_t i = 1; i < frames_.size(); ++i) frame_ids.push_back(AddFrames(i));
  std::vector<uint32_t> node_ids = {0};
  std::vector<bool> is_cut = {false};
  std::vector<size_t> inlined_depths = {0};
  for (size_t i = 1; i < nodes_.size(); ++i) {
    const auto [parent, frame] = nodes_[i];
    node_ids.push_back(node_ids[parent]);
    // Inlined calls must not make a stack many times as deep as is allowed.
    const size_t count = inlined_depths[parent] < kDeepestStack ? frame_ids[frame].size() : 1;
    inlined_depths.push_back(inlined_depths[parent] + count - 1);
    for (size_t call = 0; call < count; ++call)
      node_ids.back() = profile_.AddNode(node_ids.back(), frame_ids[frame][call]);
    is_cut.push_back(parent == 0 ? strings_[frames_[frame].function] == kCutFrame : bool{is_cut[parent]});
  }
  for (Thread& thread : run_.threads) {
    for (const auto& [node, cost] : std::exchange(thread.costs, {})) {
      thread.costs[node_ids[node]].Add(cost);
      run_.cut_stacks += is_cut[node] ? cost.samples : 0;
    }
    for (Span& span : thread.spans) span.node = node_ids[span.node];
    thread.track.Renumber(node_ids);
    if (!run_.has_timeline && run_.cuda.processes.empty()) thread.spans = {};
    std::ranges::stable_sort(thread.spans, {}, &Span::end_us);
  }
  // Earlier versions stored it whole.
  if (run_.facts.contains(fact::kCommand))
    run_.facts[fact::kCommand] = MaskSecrets(run_.facts[fact::kCommand]);
  FinishRun(profile_, run_);
  if (!run_.has_timeline) timeline_bytes_ = 0;
  profile_.bytes_held += kept_bytes_ + timeline_bytes_ + cuda_.BytesInRun();
}

Status ReadHeader(ByteStream& stream) {
  const Result<std::string> start = stream.ReadUpTo(kMagic.size());
  if (!start) return start.error();
  if (*start != kMagic)
    return Error{start->empty() ? "it is empty"
                                : "it is not a recording of gpuvet profile, nor a trace of torch.profiler"};
  std::string version;
  while (version.size() < 10 && !version.ends_with('\n'))
    version += stream.ReadUpTo(1).value_or("").append("?").substr(0, 1);
  const std::optional<int64_t> number =
      version.ends_with('\n') ? ParseInt(version.substr(0, version.size() - 1)) : std::nullopt;
  if (number < 1) return Error{"its first line is damaged; a recording must be copied as a binary file"};
  return number > kFormatVersion ? Error{Format("it has format {}, from a newer gpuvet", *number)} : Ok();
}

// Returns what stopped it before the end of the file, if anything.
Result<std::string> ReadChunks(ByteStream& stream, Records& records) {
  const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  std::string packed(ZSTD_DStreamInSize(), '\0');
  std::string piece(ZSTD_DStreamOutSize(), '\0');
  std::string chunk;
  for (size_t left = 0;;) {
    const Result<size_t> size = stream.Read(packed.data(), packed.size());
    if (!size) return std::string("the file is cut off or damaged");
    if (*size == 0) return std::string(left == 0 ? "" : "the file is cut off");
    for (ZSTD_inBuffer input{packed.data(), *size, 0}; input.pos < input.size;) {
      ZSTD_outBuffer output{piece.data(), piece.size(), 0};
      left = ZSTD_decompressStream(context.get(), &output, &input);
      if (ZSTD_isError(left) != 0 || chunk.append(piece, 0, output.pos).size() > kLargestChunk ||
          (left == 0 && !records.TakeChunk(std::exchange(chunk, {}))))
        return std::string("the file is damaged from there on");
      if (records.is_too_large()) return records.TooLarge();
    }
  }
}

}  // namespace

Status ReadRecording(const std::string& path, bool with_timeline, Profile& profile) {
  Result<StreamPtr> packed = OpenInput(path);
  if (!packed) return packed.error();
  const Result<StreamPtr> stream = Unpacked(std::move(*packed));
  return stream ? ReadRecording(path, **stream, with_timeline, profile) : stream.error().Within(path);
}

Status ReadRecording(const std::string& path, ByteStream& bytes, bool with_timeline, Profile& profile) {
  if (const Status begun = ReadHeader(bytes); !begun) return begun.error().Within(path);
  Run run{.path = path, .has_timeline = with_timeline};
  Records records(profile, run);
  const Result<std::string> trouble = ReadChunks(bytes, records);
  if (!trouble) return trouble.error().Within(path);
  records.MoveIntoProfile();
  run.cut_short = run.facts.contains(fact::kFinished)
                      ? ValueIn(run.facts, fact::kCutShort)
                      : "the profiler was killed, could not write, or still runs";
  if (!trouble->empty()) run.cut_short = *trouble;
  profile.runs.push_back(std::move(run));
  return Ok();
}

}  // namespace gpuvet::profile
