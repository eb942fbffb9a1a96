#!/usr/bin/env bash
# Tests other builds of csrc/: builds.sh CHECK [pytest arguments], where CHECK is a function below.
# It needs Linux on x86-64, and pynet's build tools and test extra on the PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."
builds=${BUILDS:-$PWD/build}
native_tests=(tests/kernels tests/compiler tests/training/test_sparse.py tests/test_random.py)
cuda_tests=(tests/{cuda,kernels,compiler,ops,graph,layers,training,saving} tests/test_{image,random}.py)

# build FOLDER [CMake options]
build() {
  export PYNET_BUILD=$builds/$1
  cmake -S . -B "$PYNET_BUILD" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DPython_EXECUTABLE="$(command -v python)" -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" \
    "${@:2}"
  ninja -C "$PYNET_BUILD" --quiet -j "$(nproc)" "${target:-_core}"
}

test_build() { python -m pytest -q -p tests.robustness.other_build "$@"; }

with_sanitizers() {
  CXX=g++ build "$@" -DCMAKE_BUILD_TYPE=Debug -DPYNET_SANITIZE=ON
  # Python itself is not instrumented, and leaves memory to the system when it exits.
  export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
  export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1
  LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)"
  export LD_PRELOAD
}

sanitize() {
  with_sanitizers sanitize -DPYNET_BASELINE_ONLY="${BASELINE_ONLY:-OFF}"
  overrun=$(python -c 'import tests.robustness.other_build, tests.robustness.overrun' 2>&1 || true)
  if [[ $overrun != *"AddressSanitizer: use-after-poison"* ]]; then
    echo "AddressSanitizer missed a deliberate overrun. $overrun" >&2
    return 1
  fi
  test_build --capture=sys "${native_tests[@]}" "$@"
}

# Without a GPU this compiles the back end, and tests only the error that says so.
cuda() {
  if ! command -v nvcc >/dev/null; then
    python -m pip install --quiet --upgrade --target "$builds/toolkit" \
      "cuda-toolkit[nvcc,cudart,cccl]==13.0.*" nvidia-{cuda-crt,nvvm}==13.0.*
    export CUDACXX=$builds/toolkit/nvidia/cu13/bin/nvcc CUDAFLAGS=-L$builds/toolkit/nvidia/cu13/lib
  fi
  target=_cuda build nvcc -DPYNET_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES="${CUDAARCHS:-75}"
  test_build -k cuda "${cuda_tests[@]}" "$@"
}

cuda_on_host() {
  target=_cuda build simulated -DPYNET_CUDA_ON_HOST=ON
  test_build -k cuda "${cuda_tests[@]}" "$@"
}

sanitize_cuda_on_host() {
  target=_cuda with_sanitizers sanitize_simulated -DPYNET_CUDA_ON_HOST=ON
  test_build --capture=sys -k cuda "${native_tests[@]}" tests/cuda "$@"
}

# The linker keeps one copy of a shared symbol, which might be the one with wider instructions.
symbols() {
  build release
  for isa in baseline avx2 avx512; do
    nm --defined-only --extern-only --demangle --just-symbols \
      "$PYNET_BUILD/CMakeFiles/kernels_$isa.dir/csrc/kernels/"*.o >"$PYNET_BUILD/symbols"
    grep -q "pynet::$isa::make_kernel" "$PYNET_BUILD/symbols"
    if grep -v -e "pynet::$isa::" -e '^DW\.ref\.' "$PYNET_BUILD/symbols"; then
      echo "The $isa kernels define these symbols outside their namespace." >&2
      return 1
    fi
  done
}

old_processors() {
  unset OPENBLAS_CORETYPE # it would make NumPy use instructions that these processors lack
  for pair in Nehalem:baseline Haswell:avx2; do
    qemu-x86_64 -cpu "${pair%:*},check=off" "$(command -v python)" \
      -m tests.robustness.old_processor "${pair#*:}"
  done
}

# The tools of a stock Mac.
clang_without_openmp() {
  CC=clang CXX=clang++ build clang -DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON
  python -c 'import tests.robustness.other_build, pynet; pynet.show_config()' |
    grep -F '1 (built without OpenMP)'
  test_build "${native_tests[@]}" "$@"
}

arm() {
  CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++ build arm -DPYNET_ARM_SERVER=ON \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
  export PYNET_ARM_SERVER="qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu '$PYNET_BUILD/_core'"
  # Each call copies the weights to the server, which a test of memory use would count.
  python -m pytest -q -p tests.robustness.on_arm -k "not little_memory" "${native_tests[@]}" "$@"
}

"$@"
