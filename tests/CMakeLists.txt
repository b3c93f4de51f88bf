find_package(GTest REQUIRED)
find_library(RAPIDCHECK rapidcheck REQUIRED)

file(GLOB unit_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} unit/*.cpp)
add_batch(unit_batches tests ${unit_sources})
add_executable(unit_tests ${unit_batches})
target_link_libraries(unit_tests PRIVATE program GTest::gtest_main ${RAPIDCHECK})
target_compile_options(unit_tests PRIVATE -O0)

# The program as it is built where libsquashfs is missing.
add_executable(gpuvet-without-squashfs $<TARGET_OBJECTS:main> ../src/features/compat/squashfs_absent.cpp)
target_link_libraries(gpuvet-without-squashfs PRIVATE program)

# The simulated libraries, under the real ones' names, for LD_LIBRARY_PATH.
add_library(scenario OBJECT sim/scenario.cpp)
function(simulated_library name version folder)
  add_library(${name} SHARED $<TARGET_OBJECTS:scenario> ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  # It must not mix its own C++ library with the templates that a sanitized gpuvet exports.
  target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL,-Bsymbolic)
  set_target_properties(${name} PROPERTIES SOVERSION ${version} SKIP_BUILD_RPATH ON
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
endfunction()

simulated_library(nvidia-ml 1 sim sim/nvml.cpp sim/nvml_monitoring.cpp)
simulated_library(dcgm 4 sim-dcgm sim/dcgm.cpp)
simulated_library(cuda 1 sim-cuda sim/cuda.cpp sim/ptx.cpp)
simulated_library(cupti 13 sim-cuda sim/cupti.cpp)
simulated_library(nccl 2 sim-cuda sim/nccl.cpp)
target_link_libraries(nccl PRIVATE cuda)

# A job to profile, built as a user's would be.
add_executable(split jobs/split.cpp)
target_compile_options(split PRIVATE -g -fomit-frame-pointer)
target_link_libraries(split PRIVATE Threads::Threads)

# Other builds only list it, so that clang-tidy knows how it is compiled.
add_executable(fuzzer EXCLUDE_FROM_ALL fuzz/fuzzer.cpp)
target_link_libraries(fuzzer PRIVATE program)
target_compile_definitions(fuzzer PRIVATE GPUVET_EXAMPLE="${PROJECT_SOURCE_DIR}/examples/faulty-node.json")
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
