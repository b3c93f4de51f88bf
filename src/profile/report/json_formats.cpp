#include <cmath>

#include "base/encoding.h"
#include "model/json_codec.h"
#include "profile/embedded.h"
#include "profile/record_kinds.h"
#include "profile/report/cuda_timeline.h"
#include "profile/report/formats.h"
#include "profile/report/timeline.h"

namespace gpuvet::profile {
namespace {

constexpr int kSchema = 1;
// What keeps a page small enough for a browser.
constexpr size_t kBuckets = 1000;
constexpr size_t kMostThreadsOnPage = 64;
constexpr size_t kMostRangesOnPage = 20'000;
constexpr size_t kMostCudaTracksOnPage = 64;
constexpr size_t kMostCudaEventsOnPage = 100'000;
constexpr size_t kMostRowsOnPage = 200;
constexpr int64_t kSmallestPartOfFlame = 20'000;

double Seconds(int64_t time_us) { return static_cast<double>(time_us) / 1e6; }
double SecondsOfNs(auto time_ns) { return static_cast<double>(time_ns) / 1e9; }
double Rounded(double value) { return std::round(value * 100) / 100; }
template <class T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}
std::string Compact(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json JsonOf(const Function& function) {
  return {{"name", function.name}, {"module", function.home}, {"python", function.is_python}};
}

Json JsonOf(const Change& change) {
  Json json = JsonOf(change.function);
  json.update({{"kind", change.is_wait ? "wait" : "cpu"},
               {"before_s", Seconds(change.before_us)},
               {"after_s", Seconds(change.after_us)}});
  return json;
}

Json JsonOf(const Run& run) {
  Json json = {{"path", run.path},
               {"command", ValueIn(run.facts, fact::kCommand)},
               {"host", ValueIn(run.facts, fact::kHost)},
               {"rank", OrNull(run.Number(fact::kRank))},
               {"sampler", ValueIn(run.facts, fact::kSampler)},
               {"rate_hz", OrNull(run.Number(fact::kRate))},
               {"start_unix_ms", OrNull(run.Number(fact::kStart))},
               {"exit_status", OrNull(run.Number(fact::kExitStatus))},
               {"cut_short", run.cut_short.empty() ? Json() : Json(run.cut_short)},
               {"wall_s", Seconds(run.wall_us)},
               {"cpu_s", Seconds(run.CpuUs())},
               {"samples", run.total.samples},
               {"lost_samples", run.lost_samples},
               {"cut_stacks", run.cut_stacks},
               {"lost_nvtx_events", run.lost_events}};
  if (!run.cuda.processes.empty()) json["lost_cuda_records"] = run.cuda.lost;
  return json;
}

Json ListOf(const auto& rows, size_t most, const auto& json_of) {
  Json list = Json::array();
  for (const auto& row : rows) {
    if (list.size() < most) list.push_back(json_of(row));
  }
  return list;
}

Json TotalsOf(const Summary& summary) {
  return {{"wall_s", Seconds(summary.wall_us)},
          {"cpu_s", Seconds(summary.cpu_us)},
          {"samples", summary.total.samples},
          {"lost_samples", summary.lost_samples},
          {"cut_stacks", summary.cut_stacks},
          {"notes", summary.notes},
          {"recordings", ListOf(summary.profile.runs, SIZE_MAX, [](const Run& run) { return JsonOf(run); })}};
}

Json JsonOf(const Summary::Cuda& cuda, size_t most) {
  const auto text = [](const std::string& value) { return value.empty() ? Json() : Json(value); };
  const auto totals = [&](const std::vector<Summary::Cuda::Row>& rows) {
    return ListOf(rows, most, [&](const Summary::Cuda::Row& row) {
      Json entry = {{"name", row.name},
                    {"count", row.total.count},
                    {"total_s", SecondsOfNs(row.total.total_ns)},
                    {"median_s", SecondsOfNs(row.total.median_ns)},
                    {"largest_s", SecondsOfNs(row.total.largest_ns)}};
      if (&rows == &cuda.copies) entry["bytes"] = std::llround(std::min(row.total.bytes, 9e18));
      return entry;
    });
  };
  const auto gpu = [](const Summary::Cuda::GpuRow& row) {
    return Json{{"path", row.run->path},
                {"gpu", row.use->gpu},
                {"busy_s", SecondsOfNs(row.use->busy_ns)},
                {"first_s", SecondsOfNs(row.use->first_ns)},
                {"last_s", SecondsOfNs(row.use->last_ns)},
                {"busy_percent", Rounded(row.percent_of_run)},
                {"busy_percent_first_to_last", Rounded(row.percent_of_work)},
                {"nccl_percent", Rounded(row.nccl_percent)}};
  };
  const auto gap = [&](const Summary::Cuda::GapRow& row) {
    return Json{{"path", row.run->path},
                {"gpu", row.gap->gpu},
                {"from_s", SecondsOfNs(row.gap->start_ns)},
                {"length_s", SecondsOfNs(row.gap->length_ns)},
                {"cpu", text(row.gap->cpu)},
                {"call", text(row.gap->call)},
                {"range", text(row.gap->range)}};
  };
  if (cuda.calls.empty() && cuda.gpus.empty()) return {};
  return {{"first_kernel_s", cuda.first_kernel_ns ? Json(SecondsOfNs(*cuda.first_kernel_ns)) : Json()},
          {"slow_start", text(cuda.slow_start)},
          {"gpus", ListOf(cuda.gpus, most, gpu)},
          {"kernels", totals(cuda.kernels)},
          {"copies", totals(cuda.copies)},
          {"calls", totals(cuda.calls)},
          {"idle_gaps", ListOf(cuda.gaps, most, gap)}};
}

Json JsonOf(const Summary& summary, size_t most) {
  const Profile& profile = summary.profile;
  Json json = {{"schema", kSchema}};
  json.update(TotalsOf(summary));
  json["odd"] = ListOf(summary.odd_runs, most, [](const OddRun& odd) {
    return Json{{"path", odd.run->path},
                {"rank", OrNull(odd.run->Number(fact::kRank))},
                {"text", Describe(odd)},
                {"function", JsonOf(odd.change)}};
  });
  json["functions"] = ListOf(summary.functions, most, [&](const Summary::FunctionRow& row) {
    Json entry = JsonOf(*row.function);
    entry.update({{"self_s", Seconds(row.self_us)},
                  {"total_s", Seconds(row.total_us)},
                  {"self_percent", Rounded(summary.Percent(row.self_us))},
                  {"total_percent", Rounded(summary.Percent(row.total_us))}});
    if (row.hottest != nullptr) entry.update({{"file", row.hottest->file}, {"line", row.hottest->line}});
    return entry;
  });
  json["threads"] = ListOf(summary.threads, most, [](const Summary::ThreadRow& row) {
    const Thread& thread = *row.thread;
    return Json{{"path", row.run->path},
                {"pid", thread.pid},
                {"tid", thread.tid},
                {"name", thread.name},
                {"cpu_s", Seconds(thread.total.cpu_us)},
                {"wait_s", Seconds(thread.total.wait_us + thread.short_waits_us)},
                {"preempted_s", ValueIn(row.run->facts, fact::kSampler) == kPerfSampler
                                    ? Json(Seconds(thread.preempted_us))
                                    : Json()}};
  });
  json["waits"] = ListOf(summary.waits, most, [&](const Summary::WaitRow& row) {
    return Json{{"thread", row.thread},
                {"threads", row.threads},
                {"place", row.place},
                {"total_s", Seconds(row.cost.wait_us)},
                {"longest_s", Seconds(row.cost.longest_wait_us)},
                {"longest_from_s", Seconds(row.cost.longest_wait_at_us)},
                {"stack", ListOf(profile.PathTo(row.node), SIZE_MAX,
                                 [&](uint32_t node) { return profile.FunctionOf(node).Label(); })}};
  });
  json["ranges"] = ListOf(summary.ranges, most, [&](const auto& row) {
    Json range{{"name", row.first},
               {"count", row.second.count},
               {"total_s", Seconds(row.second.total_us)},
               {"longest_s", Seconds(row.second.longest_us)},
               {"not_ended", row.second.unfinished}};
    if (!summary.cuda.gpus.empty()) range["gpu_s"] = SecondsOfNs(row.second.gpu_ns);
    return range;
  });
  json["marks"] = ListOf(summary.marks, most, [](const auto& row) {
    return Json{{"name", row.first}, {"count", row.second}};
  });
  json["gpus"] = ListOf(summary.gpus, most, [](const Summary::GpuRow& row) {
    return Json{{"host", row.host},
                {"index", row.index},
                {"mean_utilization_percent", OrNull(row.mean_percent)},
                {"first_busy_s", row.first_busy_at_us ? Json(Seconds(*row.first_busy_at_us)) : Json()},
                {"most_memory_mib", OrNull(row.most_memory_mib)},
                {"mean_power_w", OrNull(row.mean_watts)}};
  });
  json["cuda"] = JsonOf(summary.cuda, most);
  return json;
}

// The depth, the function and the time of each branch, parents first. It is flat since a stack can be deeper
// than a parser goes.
Json FlameOf(const CallTree& tree) {
  Json flat = Json::array();
  const std::function<void(const CallTree::Branch&, int)> add = [&](const CallTree::Branch& branch,
                                                                    int depth) {
    if (branch.total_us * kSmallestPartOfFlame < tree.branches()[0].total_us) return;
    flat.insert(flat.end(), {depth, branch.function, branch.total_us});
    for (const uint32_t child : branch.children) add(tree.branches()[child], depth + 1);
  };
  add(tree.branches()[0], 0);
  return flat;
}

Json RangeTrack(const Run& run, int64_t offset_us, size_t most) {
  std::vector<const Range*> ranges;
  ranges.reserve(run.ranges.size());
  for (const Range& range : run.ranges) ranges.push_back(&range);
  std::ranges::stable_sort(ranges, {}, [](const Range* range) { return -range->length_us.value_or(0); });
  ranges.resize(std::min(ranges.size(), most));
  return ListOf(InLanes(ranges, false), SIZE_MAX, [&](const auto& placed) {
    return Json{placed.first->name, offset_us + placed.first->start_us, placed.first->length_us.value_or(0),
                placed.second};
  });
}

// Kernels' names are long, so each stands once, among its track's `names`.
void AddCudaTracks(const Run& run, const std::string& prefix, int64_t offset_us, int64_t bucket_us,
                   size_t runs, Json& tracks) {
  const CudaTrace& cuda = run.cuda;
  const std::vector<size_t> shown = TracksToShow(cuda, kMostCudaTracksOnPage / runs);
  if (shown.empty()) return;
  auto sketches = Sketch(cuda, shown, kMostCudaEventsOnPage / runs / shown.size(), offset_us * 1000,
                         bucket_us * 1000, kBuckets);
  for (const size_t track : shown) {
    const TrackSketch& sketch = sketches[track];
    Json json = {{"name", prefix + NameOfTrack(run, cuda.tracks[track])}};
    json["ranges"] = ListOf(InLanes(cuda, sketch.longest), SIZE_MAX, [&](const PlacedEvent& placed) {
      const CudaEvent& event = cuda.events[placed.place];
      return Json{size_t{event.name}, static_cast<double>(offset_us * 1000 + event.start_ns) / 1000,
                  static_cast<double>(event.length_ns) / 1000, placed.lane};
    });
    std::map<std::string, std::string> names;
    for (const size_t place : sketch.longest)
      names.try_emplace(std::to_string(cuda.events[place].name), cuda.names[cuda.events[place].name].text);
    json["names"] = names;
    if (sketch.count > sketch.longest.size())
      json["busy"] =
          ListOf(sketch.busy_ns, SIZE_MAX, [&](int64_t busy_ns) { return busy_ns / bucket_us / 10; });
    tracks.push_back(std::move(json));
  }
}

Json TimelineOf(const Summary& summary) {
  const Profile& profile = summary.profile;
  const auto runs = static_cast<size_t>(std::ranges::count(profile.runs, true, &Run::has_timeline));
  int64_t end_us = 1;
  for (const Run& run : profile.runs) end_us = std::max(end_us, OffsetUs(profile, run) + run.wall_us);
  const int64_t bucket_us = end_us / static_cast<int64_t>(kBuckets) + 1;
  Json tracks = Json::array();
  size_t left_out = 0;
  for (const Run& run : profile.runs) {
    const int64_t offset_us = OffsetUs(profile, run);
    const std::string prefix = profile.runs.size() > 1 ? run.Label() + ": " : "";
    size_t threads = 0;
    for (const auto& [owner, thread] : summary.threads) {
      if (owner != &run) continue;
      const bool fits = run.has_timeline && ++threads <= kMostThreadsOnPage / runs;
      left_out += fits ? 0 : 1;
      if (!fits) continue;
      tracks.push_back({{"name", Format("{}{} {}", prefix, thread->name, thread->tid)},
                        {"buckets", ListOf(BucketsOf(profile, *thread, offset_us, bucket_us, kBuckets),
                                           SIZE_MAX, [&](const Bucket& bucket) {
                                             return Json{100 * bucket.cpu_us / bucket_us,
                                                         100 * bucket.wait_us / bucket_us, bucket.function};
                                           })}});
    }
    if (!run.has_timeline) continue;
    if (!run.ranges.empty()) {
      const size_t most = kMostRangesOnPage / runs;
      tracks.push_back(
          {{"name", prefix + (run.ranges.size() > most ? Format("NVTX (longest {})", most) : "NVTX")},
           {"ranges", RangeTrack(run, offset_us, most)}});
    }
    AddCudaTracks(run, prefix, offset_us, bucket_us, runs, tracks);
    for (const auto& [index, readings] : run.gpus) {
      Json points = Json::array();
      for (size_t i = 0; i < readings.size(); i += readings.size() / kBuckets + 1)
        points.push_back({offset_us + readings[i].time_us, OrNull(readings[i].percent),
                          OrNull(readings[i].memory_mib), OrNull(readings[i].watts)});
      tracks.push_back({{"name", Format("{}GPU {}", prefix, index)}, {"points", points}});
    }
  }
  return {{"end_us", end_us}, {"bucket_us", bucket_us}, {"threads_left_out", left_out}, {"tracks", tracks}};
}

// Chrome's trace events. They are written one at a time, since a tree of millions would take gigabytes.
class Trace {
 public:
  explicit Trace(const Profile& profile) : profile_(profile) {}

  std::string Render() && {
    for (const Run& run : profile_.runs) AddRun(run);
    return std::move(events_.insert(0, R"({"displayTimeUnit":"ms","traceEvents":[)").append("\n]}\n"));
  }

 private:
  // Above every id that Linux gives, for the tracks that are no thread or process.
  static constexpr int64_t kFirstOwnId = int64_t{1} << 22;

  void Add(const Json& event) { events_.append(events_.empty() ? "\n" : ",\n").append(Compact(event)); }
  void Name(const char* kind, int64_t pid, int64_t tid, const std::string& name) {
    Add({{"ph", "M"}, {"name", kind}, {"pid", pid}, {"tid", tid}, {"args", {{"name", name}}}});
  }

  void AddRun(const Run& run) {
    const int64_t offset_us = OffsetUs(profile_, run);
    const bool is_alone = profile_.runs.size() == 1;
    const std::string prefix = is_alone ? "" : run.Label() + ": ";
    std::map<size_t, std::vector<const Range*>> ranges;
    for (const Range& range : run.ranges) ranges[range.thread].push_back(&range);
    // Ids of different hosts may be the same.
    std::map<int64_t, int64_t> pids;
    for (size_t i = 0; i < run.threads.size(); ++i) {
      const Thread& thread = run.threads[i];
      const int64_t pid = pids.try_emplace(thread.pid, is_alone ? thread.pid : ++last_id_).first->second;
      const int64_t tid = is_alone ? thread.tid : ++last_id_;
      if (thread.is_main()) Name("process_name", pid, tid, prefix + thread.name);
      Name("thread_name", pid, tid, thread.name);
      for (const Slice& slice : SlicesOf(profile_, thread)) {
        Add({{"ph", "X"},
             {"name", slice.function != nullptr ? slice.function->Label() : "[waiting]"},
             {"cat", "stack"},
             {"pid", pid},
             {"tid", tid},
             {"ts", offset_us + slice.start_us},
             {"dur", slice.length_us}});
      }
      AddRanges(ranges[i], pid, thread.name, offset_us);
    }
    if (run.gpus.empty() && run.cuda.events.empty()) return;
    const int64_t pid = ++last_id_;
    Name("process_name", pid, pid, prefix + "GPUs");
    const auto place_track = [&](const CudaTrack& track) {
      const auto own = track.gpu.empty() ? pids.find(run.cuda.processes[track.process].pid) : pids.end();
      const std::pair ids(own != pids.end() ? own->second : pid, ++last_id_);
      Name("thread_name", ids.first, ids.second, NameOfTrack(run, track));
      return ids;
    };
    AppendTraceEvents(
        run, offset_us, last_id_, place_track, [](const std::string& text) { return Compact(text); },
        events_);
    for (const auto& [index, readings] : run.gpus) {
      for (const GpuReading& reading : readings) {
        for (const auto& [name, value] :
             {std::pair("utilisation %", reading.percent), std::pair("memory MiB", reading.memory_mib),
              std::pair("power W", reading.watts)}) {
          if (value)
            Add({{"ph", "C"},
                 {"name", Format("GPU {} {}", index, name)},
                 {"pid", pid},
                 {"tid", pid},
                 {"ts", offset_us + reading.time_us},
                 {"args", {{"value", *value}}}});
        }
      }
    }
  }

  // The events of one track must nest, which ranges do neither with stacks nor always with each other.
  void AddRanges(const std::vector<const Range*>& ranges, int64_t pid, const std::string& thread_name,
                 int64_t offset_us) {
    std::map<size_t, int64_t> tids;
    for (const auto& [range, lane] : InLanes(ranges, true)) {
      if (!tids.contains(lane)) Name("thread_name", pid, tids[lane] = ++last_id_, "NVTX of " + thread_name);
      Json event = {{"ph", range->length_us ? "X" : "i"},
                    {"name", range->name},
                    {"cat", "nvtx"},
                    {"pid", pid},
                    {"tid", tids[lane]},
                    {"ts", offset_us + range->start_us}};
      event.update(range->length_us ? Json{{"dur", *range->length_us}} : Json{{"s", "t"}});
      Add(event);
    }
  }

  const Profile& profile_;
  std::string events_;
  int64_t last_id_ = kFirstOwnId;
};

}  // namespace

std::string AsJson(const Summary& summary) { return DumpJson(JsonOf(summary, SIZE_MAX)); }

std::string AsTrace(const Profile& profile) { return Trace(profile).Render(); }

std::string AsHtml(const Summary& summary) {
  const Profile& profile = summary.profile;
  const Json data = {{"headline", summary.Headline()},
                     {"report", JsonOf(summary, kMostRowsOnPage)},
                     {"functions", ListOf(profile.functions, SIZE_MAX,
                                          [](const Function& function) {
                                            return Json{Printable(function.Label()),
                                                        function.is_python   ? "python"
                                                        : IsSystem(function) ? "system"
                                                                             : "native"};
                                          })},
                     {"cpu", FlameOf(summary.tree)},
                     {"waits", FlameOf(CallTree(profile, TimesOf(profile, Measure::kWaits)))},
                     {"timeline", TimelineOf(summary)}};
  // Without a "<", nothing in it can end the element that it stands in.
  return ReplaceAll(ReportPage(), "{{data}}", ReplaceAll(Compact(data), "<", "\\u003c"));
}

std::string ChangesAsJson(const Summary& before, const Summary& after) {
  return DumpJson({{"schema", kSchema},
                   {"before", TotalsOf(before)},
                   {"after", TotalsOf(after)},
                   {"changes", ListOf(Compare(before.profile, after.profile), SIZE_MAX,
                                      [](const Change& change) { return JsonOf(change); })}});
}

}  // namespace gpuvet::profile
