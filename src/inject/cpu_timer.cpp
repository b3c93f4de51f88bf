#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "inject/channel.h"

// Sampling from inside the job, where perf events are denied: each thread gets a timer on its own CPU time.
// Such a timer fires only while the thread runs, so it interrupts no blocking call.
namespace gpuvet::inject {
namespace {

// It is ignored by default, so one that is pending at an exec, or that meets a reset handler, ends nothing.
constexpr int kSignal = SIGURG;

Channel* channel = nullptr;
pthread_key_t timer_key;

struct ThreadTimer {
  uintptr_t stack_low;
  uintptr_t stack_high;
  int id;
  int32_t tid;
  void* signal_stack;
};
// The handler gets it through the signal, since the way to a thread's own variable can allocate.
thread_local ThreadTimer timer;

// A signal's frame takes kilobytes, which a small stack may not have left.
constexpr size_t kSignalStackBytes = 131'072;

// So that a thread that blocks all signals is still sampled, and one that waits for them never gets ours.
int ChangeMask(int how, const sigset_t* set, sigset_t* before) {
  // Signals 32 and 33 are the C library's own, and it never blocks them.
  constexpr uint64_t kNeverBlocked = uint64_t{3} << 31;
  uint64_t mask = 0;
  if (set != nullptr) std::memcpy(&mask, set, sizeof mask);
  mask &= ~kNeverBlocked & ~(channel != nullptr && how != SIG_UNBLOCK ? uint64_t{1} << (kSignal - 1) : 0);
  return static_cast<int>(
      syscall(SYS_rt_sigprocmask, how, set != nullptr ? &mask : nullptr, before, sizeof mask));
}

void TakeSample(int /*unused*/, [[maybe_unused]] siginfo_t* info, [[maybe_unused]] void* context) {
#if defined(__x86_64__)
  const uint64_t period_ns = channel->timer_period_ns;
  if (info->si_code != SI_TIMER || period_ns == 0) return;
  const int saved_errno = errno;
  const ThreadTimer& own = *static_cast<const ThreadTimer*>(info->si_value.sival_ptr);
  const greg_t* saved = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  channel->samples.Put([&](TimerSample& sample) {
    sample.time_ns = NowNs();
    // The kernel looks at these timers only at its tick.
    sample.weight_ns = period_ns * (1 + static_cast<uint64_t>(info->si_overrun));
    sample.pid = ProcessId();
    sample.tid = own.tid;
    uint64_t* next = sample.registers.data();
    for (const int place : {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8,
                            REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP})
      *next++ = static_cast<uint64_t>(saved[place]);
    const auto top = static_cast<uintptr_t>(saved[REG_RSP]);
    const size_t size = top >= own.stack_low && top < own.stack_high ? own.stack_high - top : 0;
    sample.stack_size = size < kStackBytes ? size : kStackBytes;
    // Not memcpy, where a sanitizer would take this for the job's own overrun.
    char* to = sample.stack.data();
    uintptr_t from = top;
    size_t left = sample.stack_size;
    asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(left) : : "memory");
  });
  errno = saved_errno;
#endif
}

void StartTimer() {
  const uint64_t period_ns = channel->timer_period_ns;
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = kSignal;
  event.sigev_value.sival_ptr = &timer;
  timer.tid = ThreadId();
  event._sigev_un._tid = static_cast<pid_t>(syscall(SYS_gettid));
  if (period_ns == 0 || syscall(SYS_timer_create, CLOCK_THREAD_CPUTIME_ID, &event, &timer.id) != 0) return;
  const timespec period{static_cast<time_t>(period_ns / 1'000'000'000),
                        static_cast<long>(period_ns % 1'000'000'000)};
  const itimerspec setting{period, period};
  syscall(SYS_timer_settime, timer.id, 0, &setting, nullptr);
  pthread_setspecific(timer_key, &timer);
}

void PrepareForSignal() {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, kSignal);
  ChangeMask(SIG_UNBLOCK, &only, nullptr);
  stack_t stack{};
  if (sigaltstack(nullptr, &stack) != 0 || (stack.ss_flags & SS_DISABLE) == 0) return;
  stack = {mmap(nullptr, kSignalStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0,
           kSignalStackBytes};
  if (stack.ss_sp != MAP_FAILED && sigaltstack(&stack, nullptr) == 0) timer.signal_stack = stack.ss_sp;
}

void EndThread(void* /*unused*/) {
  syscall(SYS_timer_delete, timer.id);
  const stack_t none{nullptr, SS_DISABLE, 0};
  if (timer.signal_stack != nullptr && sigaltstack(&none, nullptr) == 0)
    munmap(timer.signal_stack, kSignalStackBytes);
}

void BeginThread(EventKind kind) {
  if (channel->timer_period_ns == 0) return;
  PrepareForSignal();
  if (pthread_attr_t attributes; pthread_getattr_np(pthread_self(), &attributes) == 0) {
    void* low = nullptr;
    size_t size = 0;
    pthread_attr_getstack(&attributes, &low, &size);
    pthread_attr_destroy(&attributes);
    timer.stack_low = reinterpret_cast<uintptr_t>(low);
    timer.stack_high = timer.stack_low + size;
  }
  Send(kind, 0, nullptr);
  StartTimer();
}

[[gnu::constructor]] void BeginProcess() {
  Channel* opened = OpenChannel();
  if (opened == nullptr || opened->timer_period_ns == 0) return;
  if (pthread_key_create(&timer_key, EndThread) != 0) return;
  const int saved_errno = errno;
  channel = opened;
  struct sigaction action {};
  action.sa_sigaction = TakeSample;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  sigaction(kSignal, &action, nullptr);
  pthread_atfork(nullptr, nullptr, [] {
    Send(EventKind::kProcessStart, 0, nullptr);
    StartTimer();
  });
  BeginThread(EventKind::kProcessStart);
  errno = saved_errno;
}

struct Start {
  void* (*function)(void*);
  void* argument;
};

void* RunThread(void* allocated) {
  const Start start = *static_cast<Start*>(allocated);
  free(allocated);
  BeginThread(EventKind::kThreadStart);
  return start.function(start.argument);
}

}  // namespace
}  // namespace gpuvet::inject

// These stand in for the C library's.
extern "C" [[gnu::visibility("default")]] int sigprocmask(int how, const sigset_t* set,
                                                          sigset_t* before) noexcept {
  return gpuvet::inject::ChangeMask(how, set, before);
}

extern "C" [[gnu::visibility("default")]] int pthread_sigmask(int how, const sigset_t* set,
                                                              sigset_t* before) noexcept {
  return gpuvet::inject::ChangeMask(how, set, before) == 0 ? 0 : errno;
}

extern "C" [[gnu::visibility("default")]] int pthread_create(pthread_t* thread,
                                                             const pthread_attr_t* attributes,
                                                             void* (*function)(void*),
                                                             void* argument) noexcept {
  using namespace gpuvet::inject;
  const auto real = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  if (real == nullptr) return EAGAIN;
  auto* start = channel != nullptr ? static_cast<Start*>(malloc(sizeof(Start))) : nullptr;
  if (start == nullptr) return real(thread, attributes, function, argument);
  *start = {function, argument};
  const int code = real(thread, attributes, RunThread, start);
  if (code != 0) free(start);
  return code;
}
