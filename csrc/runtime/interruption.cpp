#include "runtime/interruption.h"

#include <atomic>
#include <chrono>

namespace pynet {
namespace {

struct sigaction previous;
std::atomic<double> signalled_at;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void note(int signal, siginfo_t* details, void* context) {
  if (signalled_at < 0) signalled_at = now();
  previous.sa_flags& SA_SIGINFO ? previous.sa_sigaction(signal, details, context)
                                : previous.sa_handler(signal);
}

}  // namespace

Interruption::Interruption() {
  signalled_at = -1;
  struct sigaction found;
  sigaction(SIGINT, nullptr, &found);
  if (found.sa_sigaction != note) previous = found;  // a child forked during a step inherits `note`
  if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN) return;
  struct sigaction own = previous;
  own.sa_sigaction = note;
  own.sa_flags |= SA_SIGINFO;
  sigaction(SIGINT, &own, nullptr);
}

Interruption::~Interruption() { sigaction(SIGINT, &previous, nullptr); }

double Interruption::age() const {
  const double at = signalled_at;
  return at < 0 ? at : now() - at;
}

}  // namespace pynet
