#include "client/cli/on_interrupt.h"

#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <utility>

namespace quantd::cli {
namespace {

// A signal's handler may use little else.
sem_t wake_up;
std::atomic<int> caught = 0;

void Catch(int signal) {
  caught = signal;
  sem_post(&wake_up);
}

// A signal with any other handler is left alone, such as one that nohup ignores.
void ReplaceHandlers(void (*from)(int), void (*to)(int)) {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction current = {};
    sigaction(signal, nullptr, &current);
    if (current.sa_handler == from) std::signal(signal, to);
  }
}

}  // namespace

OnInterrupt::OnInterrupt(std::function<void()> clean_up) {
  sem_init(&wake_up, 0, 0);
  ReplaceHandlers(SIG_DFL, Catch);
  thread_ = std::thread([clean_up = std::move(clean_up)] {
    while (sem_wait(&wake_up) != 0) {
    }
    if (caught == 0) return;
    ReplaceHandlers(Catch, SIG_DFL);  // A second signal does not wait.
    clean_up();
    std::raise(caught);
  });
}

OnInterrupt::~OnInterrupt() {
  ReplaceHandlers(Catch, SIG_DFL);
  sem_post(&wake_up);
  thread_.join();
}

}  // namespace quantd::cli
