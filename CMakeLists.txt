cmake_minimum_required(VERSION 3.20)
project(pynet LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF) # it could move wide instructions into common code

include(cmake/kernel_list.cmake)
include_directories(csrc ${PROJECT_BINARY_DIR}/generated)
# Multiply-adds are fused only where the source says so, which keeps every tile's bits the same.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off;-fno-math-errno;-fwrapv>")

option(PYNET_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
if(PYNET_SANITIZE)
  add_compile_definitions(PYNET_SANITIZE _GLIBCXX_ASSERTIONS)
  add_compile_options(-fsanitize=address,undefined,float-cast-overflow -O1 -g1)
  # Checks written out in every unrolled tile would take minutes to compile.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
  add_link_options(-fsanitize=address,undefined)
endif()

file(GLOB runtime_sources CONFIGURE_DEPENDS csrc/runtime/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS csrc/kernels/*.cpp)
write_kernel_list(kernels ${kernel_sources})

option(PYNET_ARM_SERVER "Build, in place of the module, the program that tests run in qemu" OFF)
if(PYNET_ARM_SERVER)
  add_executable(_core tests/robustness/arm_server.cpp ${runtime_sources})
else()
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_core csrc/python/core.cpp csrc/python/plans.cpp ${runtime_sources})
  install(TARGETS _core DESTINATION pynet)
  include(cmake/cython.cmake)
endif()

option(PYNET_CUDA "Also build the module for NVIDIA GPUs" OFF)
option(PYNET_CUDA_ON_HOST "Build that module with a simulated GPU, for tests" OFF)
if(PYNET_CUDA OR PYNET_CUDA_ON_HOST)
  include(cmake/cuda.cmake)
endif()

find_package(OpenMP COMPONENTS CXX)
if(OpenMP_CXX_FOUND)
  target_link_libraries(_core PRIVATE OpenMP::OpenMP_CXX)
endif()

# GCC leaves the order of instructions to x86 processors, which look ahead too little to overlap
# the formulas that these kernels put side by side.
set_source_files_properties(csrc/kernels/attention.cpp csrc/kernels/elementwise.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")

# Compiles every kernel into the namespace pynet::<isa>, with the given compiler flags.
function(add_instruction_set isa)
  add_library(kernels_${isa} OBJECT ${kernel_sources})
  target_compile_definitions(kernels_${isa} PRIVATE PYNET_ISA=${isa})
  target_compile_options(kernels_${isa} PRIVATE ${ARGN})
  target_link_libraries(_core PRIVATE kernels_${isa})
endfunction()

option(PYNET_BASELINE_ONLY "Leave out the AVX kernels, for a quick build" OFF)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND PYNET_BASELINE_ONLY)
  add_instruction_set(baseline)
  target_compile_definitions(_core PRIVATE PYNET_BASELINE_ONLY)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(baseline)
  add_instruction_set(avx2 -mavx2 -mfma -mprfchw)
  add_instruction_set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mprfchw)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon)
else()
  message(FATAL_ERROR "pynet runs on x86-64 and 64-bit Arm, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()
