#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "base/files.h"
#include "base/text.h"
#include "features/profile/analysis/lead.h"
#include "features/profile/analysis/wall_track.h"
#include "features/profile/report/cuda_trace.h"
#include "features/profile/report/selection.h"

// Recordings as they are read. All times are microseconds.
namespace gpuvet::profile {

struct Function {
  std::string name;
  std::string home;  // the path of its program or library, or of its Python file
  bool is_python = false;

  // "step (train.py)" for Python, and otherwise the name.
  [[nodiscard]] std::string Label() const;
  [[nodiscard]] size_t MostLabelBytes() const { return name.size() + (is_python ? home.size() + 3 : 0); }
  [[nodiscard]] std::string_view HomeName() const { return BaseName(home); }
  auto operator<=>(const Function&) const = default;
};

// The C library, the loader, or a frame that only stands for something. It says little about a job.
bool IsSystem(const Function& function);
// "aten::addmm" for "at::_ops::addmm::call(...)". Empty for another function.
std::string OperatorOf(std::string_view name);

std::string FormatTime(int64_t time_us);      // "12.3 ms", "1.25 s"
std::string FormatShortTime(double time_ns);  // "4.2 us" too

struct Frame {
  uint32_t function = 0;
  std::string file;
  int64_t line = 0;

  auto operator<=>(const Frame&) const = default;
};

// A stack: its innermost frame, and the rest. A parent comes before its children, and node 0 is the empty
// stack.
struct Node {
  uint32_t parent = 0;
  uint32_t frame = 0;
};

struct Cost {
  int64_t samples = 0;
  int64_t cpu_us = 0;
  int64_t wait_us = 0;
  int64_t longest_wait_us = 0;
  int64_t longest_wait_at_us = 0;

  void Add(const Cost& other);
};

struct Span {
  int64_t end_us = 0;
  int64_t length_us = 0;
  uint32_t node = 0;
  bool is_wait = false;
};

struct Process {
  struct Memory {
    int64_t time_us = 0;
    int64_t resident_kib = 0;
  };

  int64_t parent = 0;
  bool is_fork = false;  // it runs its parent's program
  std::optional<int64_t> rank;
  int64_t launcher = 0;
  double cpus = 0;  // that it may use; 0 if that is not known
  std::vector<Memory> memory;
};

struct Thread {
  // The time so far for which its waits went on only because it had no CPU.
  struct LateWakes {
    int64_t time_us = 0;
    int64_t total_us = 0;
  };

  int64_t pid = 0;
  int64_t tid = 0;
  std::string name;
  std::optional<int64_t> rank;
  std::unordered_map<uint32_t, Cost> costs;  // by node
  Cost total;
  int64_t short_waits_us = 0;
  int64_t preempted_us = 0;
  std::vector<LateWakes> late_wakes;  // of a main thread, in the order of time
  int64_t imports_cpu_us = 0;
  int64_t first_seen_us = INT64_MAX;
  std::optional<int64_t> exit_us;
  WallTrack track;          // only while it is read, and of a main thread or one of Python's
  std::vector<Span> spans;  // only with a timeline

  [[nodiscard]] bool is_main() const { return pid == tid; }
};

// NVTX's. A mark has no length.
struct Range {
  std::string name;
  size_t thread = 0;
  int64_t start_us = 0;
  std::optional<int64_t> length_us;
};

struct RangeTotal {
  int64_t count = 0;
  int64_t total_us = 0;
  int64_t longest_us = 0;
  int64_t unfinished = 0;
  double gpu_ns = 0;  // of the kernels and copies that were launched inside them
};

struct GpuReading {
  int64_t time_us = 0;
  std::optional<int64_t> percent;
  std::optional<int64_t> memory_mib;
  std::optional<int64_t> watts;
};

// One recording.
struct Run {
  std::string path;
  TextMap facts;
  std::vector<std::string> notes;
  std::string cut_short;  // why, if it is
  int64_t wall_us = 0;
  Cost total;
  int64_t lost_samples = 0;
  int64_t lost_events = 0;
  int64_t cut_stacks = 0;
  int64_t stolen_us = 0;
  std::map<int64_t, Process> processes;  // by pid
  std::vector<Thread> threads;
  std::map<std::string, RangeTotal> range_totals;
  std::map<std::string, int64_t> mark_counts;
  std::vector<Range> ranges;  // only with a timeline
  std::map<int64_t, std::vector<GpuReading>> gpus;
  CudaTrace cuda;
  std::vector<Lead> leads;
  bool has_timeline = false;
  bool has_all_ranges = true;

  // Null if that process has none.
  [[nodiscard]] const Lead* LeadOf(int64_t pid) const;
  // Adds it to the totals. False if its name was there already.
  bool CountRange(const Range& range, bool is_finished);
  [[nodiscard]] std::optional<int64_t> Number(const char* fact) const {
    return ParseInt(ValueIn(facts, fact));
  }
  // What the kernel counted for the job, or else the sum of the samples.
  [[nodiscard]] int64_t CpuUs() const;
  // "rank 3", or the file's name.
  [[nodiscard]] std::string Label() const;
};

// What an entry of a table takes beside its text, roughly.
inline constexpr size_t kBytesPerEntry = 64;

// Runs share their functions and stacks.
class Profile {
 public:
  uint32_t AddFrame(const Function& function, const std::string& file, int64_t line);
  uint32_t AddNode(uint32_t parent, uint32_t frame);
  [[nodiscard]] const Function& FunctionOf(uint32_t node) const {
    return functions[frames[nodes[node].frame].function];
  }
  // Its nodes, outermost first.
  [[nodiscard]] std::vector<uint32_t> PathTo(uint32_t node) const;
  // The nearest in a stack that is the user's, or else Python's or a library's; 0 if there is none.
  [[nodiscard]] uint32_t OwnNodeOf(uint32_t node) const;
  // "read in load_batch (data.py:12)": the call into the system or what it is known to do, and that function.
  [[nodiscard]] std::string PlaceOf(uint32_t node) const;
  // Of all threads, by node.
  [[nodiscard]] std::vector<Cost> Costs() const;

  std::vector<Function> functions = {{"[place not seen]"}};
  std::vector<Frame> frames = {{}};
  std::vector<Node> nodes = {{}};
  std::vector<FunctionTraits> traits = {{}};  // by function
  std::vector<StackTraits> stacks = {{}};     // by node
  Selection selection;
  std::vector<Run> runs;
  // By the tables and the timelines of all runs. A day of a large job takes some tens of megabytes without
  // the timeline.
  size_t bytes_held = 0;
  size_t most_bytes_held = 4096 * kMiB;

 private:
  std::map<Function, uint32_t> function_ids_;
  std::map<Frame, uint32_t> frame_ids_;
  std::unordered_map<uint64_t, uint32_t> node_ids_;
};

}  // namespace gpuvet::profile
