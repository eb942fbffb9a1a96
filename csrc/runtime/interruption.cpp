#include "runtime/interruption.h"

#include <atomic>

namespace pynet {
namespace {

struct sigaction previous;
std::atomic<bool> signalled;

void note(int signal, siginfo_t* details, void* context) {
  signalled = true;
  previous.sa_flags& SA_SIGINFO ? previous.sa_sigaction(signal, details, context)
                                : previous.sa_handler(signal);
}

}  // namespace

Interruption::Interruption() {
  signalled = false;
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

bool Interruption::has_come() const { return signalled; }

}  // namespace pynet
