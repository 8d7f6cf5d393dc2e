file(GLOB portable_sources CONFIGURE_DEPENDS *.cc scalar/*.cc)
target_sources(fastgen PRIVATE ${portable_sources})

# vector/ is compiled once per instruction set, each into a namespace of its own.
file(GLOB vector_sources CONFIGURE_DEPENDS vector/*.cc)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # The sampler's long chains overflow a core's scheduler unless several are interleaved.
  set_source_files_properties(vector/sample.cc PROPERTIES COMPILE_OPTIONS
                              "-fschedule-insns;-fsched-pressure")
endif()
function(add_instruction_set name)
  add_library(fastgen_${name} OBJECT ${vector_sources})
  target_link_libraries(fastgen_${name} PRIVATE fastgen_options)
  target_compile_definitions(fastgen_${name} PRIVATE FASTGEN_ISA=${name})
  target_compile_options(fastgen_${name} PRIVATE -fvisibility=hidden ${ARGN})
  target_link_libraries(fastgen PRIVATE fastgen_${name})
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_options -mavx2 -mfma -mf16c)
  add_instruction_set(avx2 ${avx2_options})
  add_instruction_set(avx512 ${avx2_options} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
endif()
