// Lets a long step notice Ctrl-C, which Python would only see once the step is over.
#pragma once

#include <signal.h>

namespace pynet {

// While it lives, SIGINT is noted before it goes on to its handler. Only the main thread makes one.
class Interruption {
 public:
  Interruption();
  ~Interruption();
  Interruption(const Interruption&) = delete;

  bool has_come() const;
};

}  // namespace pynet
