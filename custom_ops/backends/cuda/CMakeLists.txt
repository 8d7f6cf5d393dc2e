# libfastgen_cuda.so, which registers itself with the core as it loads.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Code for 8.0 also runs on 8.6 and 8.9. Newer cards compile the PTX of 9.0.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(FATAL_ERROR "The CUDA back end needs nvcc 12 or later, and none works here. Put it on "
    "PATH or name it in CUDACXX, or set FASTGEN_CUDA=0 to build for the CPU alone.")
endif()
enable_language(CUDA)

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS *.cu)
add_library(fastgen_cuda MODULE backend.cc ${kernel_sources})
set_target_properties(fastgen_cuda PROPERTIES CUDA_STANDARD 17 CUDA_STANDARD_REQUIRED ON
  CUDA_RUNTIME_LIBRARY Static CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
target_include_directories(fastgen_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(fastgen_cuda PRIVATE fastgen)
target_link_options(fastgen_cuda PRIVATE LINKER:--no-undefined)

# As on the host, nothing is fused unless a kernel asks for it.
set(cuda_options -fmad=false -lineinfo -Xcompiler=-Wall,-Wextra -Xptxas=-warn-spills)
if(FASTGEN_WERROR)
  list(APPEND cuda_options --Werror=all-warnings -Xptxas=-Werror)  # a register spill too
endif()
target_compile_options(fastgen_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options}>")

if(TARGET fastgen_paddle AND paddle_flavour STREQUAL "gpu")
  target_sources(fastgen_paddle PRIVATE ../../bindings/paddle_cuda.cc)
  target_compile_definitions(fastgen_paddle PRIVATE FASTGEN_PADDLE_CUDA)
  target_include_directories(fastgen_paddle SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endif()
