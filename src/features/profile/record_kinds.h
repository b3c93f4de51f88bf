#pragma once

#include <cstdint>
#include <string_view>

#include "inject/channel.h"

// The format of a recording, which docs/reference/files.md describes. The numbers are stored: add to them,
// and change none.
namespace gpuvet::profile {

inline constexpr std::string_view kMagic = "gpuvet-recording ";
inline constexpr int kFormatVersion = 1;
inline constexpr size_t kLargestChunk = size_t{64} * 1024 * 1024;

// Strings, frames and nodes are numbered from 1 as they come, and 0 is none. Times are microseconds since the
// start. A record with a time has it first, as the zigzag step from the last time in its chunk.
enum class RecordKind : uint32_t {
  kString = 1,  // the text itself
  kFact = 2,    // key, value
  kFrame = 3,   // module, address
  kName = 4,  // zigzag step from the last named frame, how far back its function is, file, line, 1 for Python
  kNode = 5,  // how far back its parent is, frame or 0 for the newest
  kThread = 6,  // its number, pid, tid, name
  kSample = 7,  // time, thread, node, weight
  kWait = 8,    // time of its end, thread, node, length
  kPauses = 9,  // thread, time in short waits, time without a CPU while it could run
  kBegin = 10,  // time, thread, name, key
  kEnd = 11,    // time, thread, 0, key
  kMark = 12,   // time, thread, name
  kGpu = 13,    // time, index, and one more than each of percent, MiB and watts, or 0 for none
  kNote = 14,   // text
  kLost = 15,   // samples, NVTX events, CUDA records
  kTick = 16,   // time
  kExit = 17,   // time, thread
  // CUDA's times are nanoseconds. Its processes and tracks are numbered from 0 as they come.
  kCudaProcess = 18,  // pid, one more than when CUDA started in it, or 0 if that was before
  kCudaTrack = 19,    // process, tid or stream, one more than the stream's device or 0, its PCI address
  // Seven numbers for each event: track, CudaKind, name, start, length, correlation, bytes. The start and the
  // correlation are zigzag steps from those of the event before it in the record.
  kCudaWork = 20,
  kCudaEnd = 21,  // process
  // pid, its parent's, 1 for a fork that has run no new program, one more than its rank or 0, the place of
  // that rank's launcher (see Rank), and how many hundredths of a CPU it may use. The last for a pid counts.
  kProcess = 22,
  kMemory = 23,  // time, pid, resident KiB
  kStolen = 24,  // time of its end, thread, length: the hypervisor had its CPU, and no sample counts that
  // frame, function, and the file and line from which it is called. A frame's come outermost first.
  kInlined = 25,
  // time, thread, and how long so far it has stood in the queue for a CPU at the end of its waits
  kLateWakes = 26,
};

inline constexpr RecordKind kLastKind = RecordKind::kLateWakes;

// Past these a number is taken for damage.
inline constexpr int64_t kLongestSpanUs = int64_t{1} << 37;  // a day and a half; a long wait comes in parts
inline constexpr int64_t kLongestRunUs = int64_t{1} << 46;   // two years
// In the key of a range that any thread of its process may end.
inline constexpr uint64_t kRangeOfProcess = inject::kOfProcess;

inline constexpr const char* kPerfSampler = "perf";
inline constexpr const char* kTimerSampler = "timer";
inline constexpr const char* kTorchProfiler = "torch.profiler";

// The keys of facts.
namespace fact {
inline constexpr const char* kCommand = "command";
inline constexpr const char* kHost = "host";
inline constexpr const char* kRank = "rank";
inline constexpr const char* kSampler = "sampler";
inline constexpr const char* kRate = "rate_hz";
inline constexpr const char* kStart = "start_unix_ms";
inline constexpr const char* kCpuTime = "cpu_us";
inline constexpr const char* kUnseenKernelTime = "unseen_kernel_us";
inline constexpr const char* kExitStatus = "exit_status";
inline constexpr const char* kCutShort = "cut_short";  // why
inline constexpr const char* kCudaUntraced =
    "cuda_untraced";  // why, should the job use CUDA and send nothing
inline constexpr const char* kFinished = "finished";
}  // namespace fact

// Frames that stand for something else.
inline constexpr const char* kCutFrame = "[stack cut]";
inline constexpr const char* kKernelFrame = "[kernel]";
inline constexpr const char* kUnknownFrame = "[unknown]";
inline constexpr const char* kGilFrame = "[waiting for the GIL]";
inline constexpr const char* kGcFrame = "[garbage collection]";
inline constexpr const char* kBriefFrame = "[calls too brief to read]";

}  // namespace gpuvet::profile
