#include "features/hangs/mpi_traces.h"

#include <re2/re2.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "base/clock.h"
#include "base/files.h"
#include "base/format.h"
#include "base/processes.h"
#include "base/text.h"
#include "features/profile/unwind/elf_image.h"
#include "features/profile/unwind/process_memory.h"

namespace gpuvet::profile {
namespace {

constexpr size_t kMostBytesOfRegion = 8 * kMiB;
constexpr int64_t kLongestPollingSleepS = 5;

uint64_t HexNumberOf(std::string_view text) { return std::strtoull(std::string(text).c_str(), nullptr, 16); }

// Whether it is in a sleep that is known to last longer than any between two polls.
bool SleepsLong(pid_t tid) {
  const std::string text = ReadStart(Format("/proc/{}/syscall", tid), 256);
  const std::vector<std::string_view> call = Words(text);
  if (call.size() < 4 || ParseInt(call[0]) != SYS_clock_nanosleep) return false;
  timespec end{};
  const std::string bytes = ReadMemory(tid, HexNumberOf(call[3]), sizeof end);
  if (bytes.size() != sizeof end) return false;
  std::memcpy(&end, bytes.data(), sizeof end);
  timespec start{};
  if (HexNumberOf(call[2]) == TIMER_ABSTIME)
    clock_gettime(static_cast<clockid_t>(HexNumberOf(call[1])), &start);
  return end.tv_sec > start.tv_sec + kLongestPollingSleepS;
}

std::string SleepsBegunBy(pid_t tid) {
  return std::string(ValueOfKey(ReadAttribute(Format("/proc/{}/status", tid)), "voluntary_ctxt_switches"));
}

}  // namespace

MpiTraces::MpiTraces(pid_t tid) : tid_(tid) {
  static const RE2 kPartOfMpi(R"(^(libmpi|libopen-(pal|rte)|mca_|libmca_))", RE2::Latin1);
  const std::string maps = ReadFile(Format("/proc/{}/maps", tid), 64 * kMiB).value_or("");
  uint64_t end_of_variables = 0;
  bool has_torch = false;
  bool has_mpi4py = false;
  for (const std::string_view line : Split(maps, '\n')) {
    const std::vector<std::string_view> words = Words(line);
    if (words.size() < 5) continue;
    const uint64_t address = HexNumberOf(words[0]);
    const uint64_t end = HexNumberOf(After(words[0], "-"));
    const Region region{address, std::min<size_t>(end - address, kMostBytesOfRegion)};
    const std::string_view path = words.size() > 5 ? words[5] : "";
    const std::string name(BaseName(path));
    const bool is_mpi = RE2::PartialMatch(name, kPartOfMpi);
    is_open_mpi_ = is_open_mpi_ || name.starts_with("libopen-pal");
    has_torch = has_torch || name.starts_with("libtorch");
    has_mpi4py = has_mpi4py || Contains(path, "/mpi4py/");
    // The variables that start as zeros follow the others, without a name.
    if (words[1] == "rw-p" && (is_mpi || (path.empty() && address == end_of_variables)))
      variables_.push_back(region);
    end_of_variables = is_mpi ? end : 0;
    const bool is_start_of_code = path.starts_with('/') && !path.starts_with("/dev/") &&
                                  words[1].starts_with("r-") && words[1].ends_with('p') &&
                                  HexNumberOf(words[2]) == 0;
    if (is_start_of_code && !is_mpi) headers_.push_back(region);
  }
  // Builds of PyTorch link MPI whether or not the job uses it.
  if (has_torch && !has_mpi4py) variables_.clear();
  digest_ = DigestOfVariables();
}

size_t MpiTraces::DigestOfVariables() const {
  size_t digest = 0;
  for (const Region& region : variables_)
    digest = 31 * digest + std::hash<std::string>()(ReadMemory(tid_, region.address, region.size));
  return digest;
}

bool MpiTraces::ImportsPollingCall() const {
  static const RE2 kPollingCall(
      R"((?i)mpi_(test|im?probe|request_get_status|parrived|win_(test|sync|flush)))", RE2::Latin1);
  return std::ranges::any_of(headers_, [&](const Region& region) {
    return RE2::PartialMatch(ReadMemory(tid_, region.address, region.size), kPollingCall);
  });
}

bool MpiTraces::AwaitNextSleep() const {
  if (SleepsLong(tid_)) return false;
  const std::string before = SleepsBegunBy(tid_);
  for (const Time deadline = Now() + FromMs(1000 * kLongestPollingSleepS); Now() < deadline; SleepFor(20ms)) {
    if (SleepsBegunBy(tid_) != before) return true;
  }
  return false;
}

bool MpiTraces::IsLinkedStatically() const {
  std::shared_ptr<MappedFile> program = MappedFile::Open(Format("/proc/{}/exe", tid_));
  if (program == nullptr) return false;
  bool has_mpi = false;
  ElfImage(std::move(program)).EachSymbol(false, [&](const ElfSymbol& symbol) {
    const std::string_view name = symbol.name;
    has_mpi = has_mpi || (symbol.size > 0 && (name == "MPI_Finalize" || name == "PMPI_Finalize"));
  });
  return has_mpi;
}

MpiTraces::Polls MpiTraces::Judge(bool has_woken) const {
  if (variables_.empty() || !ImportsPollingCall()) return Polls::kNo;
  if (!has_woken && !AwaitNextSleep()) return Polls::kNo;
  if (DigestOfVariables() != digest_) return Polls::kYes;
  // Open MPI's opal_progress() counts each of its calls. Other libraries need not leave a trace.
  return is_open_mpi_ ? Polls::kNo : Polls::kMaybe;
}

}  // namespace gpuvet::profile
