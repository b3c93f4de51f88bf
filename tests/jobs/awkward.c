/* Jobs that a profiler can disturb. Each exits 0 if it was not. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>

static volatile int sink;

static double seconds_on(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

/* Seldom reads the CPU clock, for the same reason as CpuBudget in split.cpp. */
static void work(double seconds) {
  for (double left; (left = seconds - seconds_on(CLOCK_THREAD_CPUTIME_ID)) > 0;) {
    for (const double end = seconds_on(CLOCK_MONOTONIC) + left; seconds_on(CLOCK_MONOTONIC) < end;) {
      for (int i = 0; i < 10000; ++i) sink = i;
    }
  }
}

static void* on_small_stack(void* unused) {
  volatile char used[8000];
  used[0] = 1;
  work(0.3);
  return unused;
}

static void* briefly(void* unused) {
  work(0.0004);
  return unused;
}

int main(int argc, char** argv) {
  pthread_t thread;
  if (strcmp(argv[1], "small-stack") == 0) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 16384);
    work(0.001);
    pthread_create(&thread, &attributes, on_small_stack, NULL);
    return pthread_join(thread, NULL);
  }
  if (strcmp(argv[1], "blocks-signals") == 0) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    work(0.3);
    return sigtimedwait(&all, NULL, &(struct timespec){0}) != -1;
  }
  if (strcmp(argv[1], "short-threads") == 0) {
    for (int i = 0; i < 900; ++i) pthread_create(&thread, NULL, briefly, NULL), pthread_join(thread, NULL);
    work(0.1);
    return 0;
  }
  struct epoll_event event;
  for (const int queue = epoll_create1(0); epoll_wait(queue, &event, 1, 1) == 0;) {
    for (int i = 0; i < 1000000; ++i) sink = i;
  }
  return 1;
}
