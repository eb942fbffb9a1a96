// What both native modules need of Python.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include "runtime/program.h"

namespace py = pybind11;

namespace pynet {

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

template <class T>
T field(py::handle record, const char* name) {
  return record.attr(name).cast<T>();
}

// Reads the records of pynet/compiler/plan.py.
void read_plan(py::handle record, KernelFactory* make_kernel, Plan& plan);

inline py::object describe(const std::optional<Fault>& fault) {
  return fault ? py::object(py::make_tuple(fault->tag, fault->position, fault->value)) : py::none();
}

// Lets other Python threads run while it lives.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // Python is exiting, and ends a daemon thread by unwinding it. That would abort the process
      // here, or free Python objects without the GIL further up. So the thread waits for the end.
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_;
};

}  // namespace pynet
