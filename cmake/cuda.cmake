# pynet._cuda: the kernels of csrc/cuda/, for a GPU or for the simulated one in tests/cuda/host/.
file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cu)
write_kernel_list(cuda ${cuda_sources})

if(PYNET_CUDA_ON_HOST)
  list(FILTER cuda_sources EXCLUDE REGEX "/device.cu$")
  set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
  add_library(kernels_cuda OBJECT ${cuda_sources} tests/cuda/host/device.cpp)
  target_include_directories(kernels_cuda BEFORE PRIVATE tests/cuda/host)
  target_compile_options(kernels_cuda PRIVATE -Wno-unknown-pragmas)
else()
  # Each binary also serves the later minor versions. Only a GPU newer than all compiles the PTX.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90-real 100-real 110-real 120)
  endif()
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20) # which older CMakes, such as 3.22, lack
  add_library(kernels_cuda STATIC ${cuda_sources})
  target_compile_options(kernels_cuda PRIVATE --extended-lambda --fmad=false --ftz=true)
endif()
target_compile_definitions(kernels_cuda PRIVATE PYNET_ISA=cuda)

pybind11_add_module(_cuda csrc/python/cuda.cpp csrc/python/plans.cpp csrc/runtime/kernel.cpp)
target_link_libraries(_cuda PRIVATE kernels_cuda)
install(TARGETS _cuda DESTINATION pynet)
