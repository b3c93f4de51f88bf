#pragma once

#include <sys/stat.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "inject/cuda_kind.h"

// The shared memory through which the injected library talks to the recorder. The job never waits for it:
// what finds no room is counted and dropped. The job can write anything here, so the recorder checks all that
// it reads.
namespace gpuvet::inject {

// "<key> <path of the memory>"
inline constexpr const char* kChannelVariable = "GPUVET_PROFILE_CHANNEL";

inline constexpr const char* kCuptiVariable = "GPUVET_CUPTI";

inline constexpr size_t kRegisters = 17;  // by their numbers in DWARF; the last is the program counter
inline constexpr size_t kStackBytes = 65'000;

enum class EventKind : uint32_t { kMark, kBegin, kEnd, kThreadStart, kProcessStart };

inline constexpr uint64_t kOfProcess = uint64_t{1}
                                       << 63;  // in the key of a range that another thread may end

// Added to the ids of a process in a pid namespace of its own, which mean other processes to the recorder.
inline constexpr int32_t kForeignIds = 1 << 22;

struct Event {
  uint64_t time_ns;  // CLOCK_MONOTONIC
  uint64_t key;      // pairs a range's end with its beginning
  int32_t pid;
  int32_t tid;
  EventKind kind;
  std::array<char, 92> name;
};

struct TimerSample {
  uint64_t time_ns;
  uint64_t weight_ns;
  int32_t pid;
  int32_t tid;
  std::array<uint64_t, kRegisters> registers;
  uint64_t stack_size;
  std::array<char, kStackBytes> stack;
};

struct CudaItem {
  uint64_t start_ns;  // CLOCK_MONOTONIC
  uint64_t end_ns;
  uint64_t bytes;
  uint32_t correlation;
  uint32_t lane;  // the id of its stream, or of a call's thread
  CudaKind kind;
  uint16_t device;
  uint16_t name_at;  // among the batch's names
  uint16_t gpu_at;   // likewise, its PCI address
};

// A process sends one as CUDA starts in it, and a last one if it can.
struct CudaBatch {
  uint64_t started_ns;
  uint64_t lost;
  int32_t pid;
  uint32_t count;
  uint32_t is_last;
  std::array<char, 512> problem;  // why nothing more is traced
  std::array<CudaItem, 512> items;
  std::array<char, 20'000> names;
};

enum SlotState : uint64_t { kFree, kBeingWritten, kFull };

template <class Item, size_t kSlots>
struct Queue {
  struct Slot {
    std::atomic<uint64_t> state;
    Item item;
  };
  std::atomic<uint64_t> next;
  std::atomic<uint64_t> dropped;
  std::array<Slot, kSlots> slots;

  [[nodiscard]] bool HasRoom() const { return slots.data()[next % kSlots].state == kFree; }

  // Safe in a signal handler.
  bool Put(const auto& fill) {
    Slot& slot = slots.data()[next.fetch_add(1) % kSlots];
    if (uint64_t expected = kFree; !slot.state.compare_exchange_strong(expected, kBeingWritten)) {
      ++dropped;
      return false;
    }
    fill(slot.item);
    slot.state.store(kFull, std::memory_order_release);
    return true;
  }
};

struct Channel {
  uint64_t key;  // a process id in the path can come to mean another process
  uint64_t pid_namespace;
  std::atomic<uint64_t>
      timer_period_ns;  // zero where perf events do the sampling, and once the recording has ended
  Queue<Event, 32'768> events;
  Queue<TimerSample, 128> samples;
  std::atomic<bool> has_ended;
  std::atomic<uint64_t> lost_cuda_records;
  Queue<CudaBatch, 128> cuda;
};

inline uint64_t OwnPidNamespace() {
  struct stat info {};
  return stat("/proc/self/ns/pid", &info) == 0 ? info.st_ino : 0;
}

// In the library. Null if there is no recorder.
Channel* OpenChannel();
void Send(EventKind kind, uint64_t key, const char* name);
uint64_t NowNs();
int32_t ProcessId();
int32_t ThreadId();
// How many events of this thread found no room.
uint32_t Losses();

}  // namespace gpuvet::inject
