// A libnccl whose ranks meet in a file under the scenario's `nccl_folder`. A GPU's keys:
//
//   nccl_mb_per_s=N (the slowest rank's is the bus bandwidth)  nccl_spoils=1  nccl_says=TEXT (as it joins)
//   nccl_stalls=alone (it never sees the end of an all-reduce), or all (nor do the others)

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstring>
#include <span>

#include "cuda.h"
#include "half.h"
#include "scenario.h"

using namespace gpuvet::nccl;
using Clock = std::chrono::steady_clock;

namespace {

constexpr int kSystemError = 2;
constexpr int kInvalidArgument = 4;

struct Rank {
  std::atomic<int64_t> mb_per_s;  // once it has joined
  std::atomic<int64_t> given;
  std::atomic<int64_t> taken;
  std::array<char, 2 << 20> data;
};

template <class T>
void Reduce(std::span<Rank> ranks, size_t count, int op, void* output, auto read, auto write) {
  for (size_t i = 0; i < count; ++i) {
    const auto of = [&](const Rank& rank) { return read(reinterpret_cast<const T*>(rank.data.data())[i]); };
    auto result = of(ranks[0]);
    for (const Rank& rank : ranks.subspan(1)) {
      const auto value = of(rank);
      result = op == kSum    ? result + value
               : op == kProd ? result * value
               : op == kMax  ? std::max(result, value)
                             : std::min(result, value);
    }
    static_cast<T*>(output)[i] = write(result);
  }
}

template <class T>
void Reduce(std::span<Rank> ranks, size_t count, int op, void* output) {
  Reduce<T>(ranks, count, op, output, std::identity(), std::identity());
}

void Reduce(std::span<Rank> ranks, size_t count, int type, int op, void* output) {
  const auto widen = [](uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); };
  const auto narrow = [](float value) { return std::bit_cast<uint32_t>(value) >> 16; };
  if (type == kInt8 || type == kUint8) Reduce<uint8_t>(ranks, count, op, output);
  if (type == kInt32 || type == kUint32) Reduce<uint32_t>(ranks, count, op, output);
  if (type == kInt64 || type == kUint64) Reduce<uint64_t>(ranks, count, op, output);
  if (type == kFloat) Reduce<float>(ranks, count, op, output);
  if (type == kDouble) Reduce<double>(ranks, count, op, output);
  if (type == kHalf) Reduce<uint16_t>(ranks, count, op, output, sim::FromHalf, sim::ToHalf);
  if (type == kBfloat16) Reduce<uint16_t>(ranks, count, op, output, widen, narrow);
}

}  // namespace

struct gpuvet::nccl::CommHandle {
  std::span<Rank> ranks;
  Rank& own;
  int gpu;
  int64_t started = 0;
};

SIM_EXPORT int ncclGetVersion(int* version) { return *version = 22'902, 0; }

SIM_EXPORT const char* ncclGetErrorString(int code) {
  return code == kSystemError ? "unhandled system error (run with NCCL_DEBUG=INFO for details)"
                              : "a simulated error";
}

SIM_EXPORT int ncclGetUniqueId(UniqueId* id) {
  sim::Reload();
  const std::string path = std::string(*sim::Lookup(sim::kNoGpu, "nccl_folder")) + "/nccl-XXXXXX";
  *id = {};
  path.copy(id->internal.data(), id->internal.size() - 1);
  return close(mkstemp(id->internal.data())) == 0 ? 0 : kSystemError;
}

SIM_EXPORT int ncclCommInitRank(Comm* comm, int count, UniqueId id, int rank) {
  sim::Reload();
  const int gpu = simCurrentGpu();
  if (const auto text = sim::Lookup(gpu, "nccl_says"); text && getenv("NCCL_DEBUG") != nullptr)
    printf("\n%s\n", std::string(*text).c_str());
  if (const int code = sim::PlayFault(gpu, __func__)) return code;
  const int file = open(id.internal.data(), O_RDWR | O_CLOEXEC);
  const size_t bytes = sizeof(Rank) * count;
  if (file < 0 || ftruncate(file, static_cast<off_t>(bytes)) != 0) return kSystemError;
  const std::span ranks(static_cast<Rank*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)),
                        count);
  close(file);
  if (ranks[rank].mb_per_s.exchange(sim::ToNumber(sim::Lookup(gpu, "nccl_mb_per_s").value_or("1000"))) != 0)
    return kInvalidArgument;
  while (std::ranges::any_of(ranks, [](const Rank& one) { return one.mb_per_s == 0; })) usleep(1000);
  *comm = new CommHandle{ranks, ranks[rank], gpu};
  return 0;
}

SIM_EXPORT int ncclCommGetAsyncError(Comm comm, int* error) {
  return *error = sim::PlayFault(comm->gpu, __func__), 0;
}

SIM_EXPORT int ncclCommDestroy(Comm comm) {
  munmap(comm->ranks.data(), comm->ranks.size_bytes());
  delete comm;
  return 0;
}

SIM_EXPORT int ncclAllReduce(const void* input, void* output, size_t count, int type, int op, Comm comm,
                             gpuvet::cu::Stream stream) {
  sim::Reload();
  if (const int code = sim::PlayFault(comm->gpu, __func__)) return code;
  constexpr std::array<size_t, 10> kWidths = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  const size_t bytes = count * kWidths.at(type);
  if (bytes > sizeof(Rank::data)) return kInvalidArgument;
  int64_t mb_per_s = INT64_MAX;
  for (const Rank& rank : comm->ranks) mb_per_s = std::min<int64_t>(mb_per_s, rank.mb_per_s);
  const size_t ranks = comm->ranks.size();
  const std::chrono::nanoseconds length(1000 * bytes * 2 * (ranks - 1) / ranks / mb_per_s);
  const std::string stalls(sim::Lookup(comm->gpu, "nccl_stalls").value_or(""));
  const bool spoils = count > 0 && sim::Lookup(comm->gpu, "nccl_spoils");
  simEnqueue(stream, [=, number = ++comm->started, end = Clock::time_point()]() mutable {
    const auto all = [&](auto member, int64_t least) {
      return std::ranges::all_of(comm->ranks, [&](const Rank& rank) { return rank.*member >= least; });
    };
    if (comm->own.given < number && stalls != "all" && all(&Rank::taken, number - 1)) {
      std::memcpy(comm->own.data.data(), input, bytes);
      comm->own.given = number;
    }
    if (comm->own.taken < number && all(&Rank::given, number)) {
      end = Clock::now() + length;
      Reduce(comm->ranks, count, type, op, output);
      if (spoils) static_cast<char*>(output)[bytes - 1] ^= 1;
      comm->own.taken = number;
    }
    return comm->own.taken == number && Clock::now() >= end && (stalls.empty() || number < 3);
  });
  return 0;
}
