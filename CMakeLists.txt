cmake_minimum_required(VERSION 3.22)
project(gpuvet VERSION 0.1.0 LANGUAGES CXX)

option(GPUVET_TESTS "Build the unit tests and the simulated driver" OFF)
set(GPUVET_SANITIZE "" CACHE STRING "With clang: address, which adds UBSan and the fuzzers; or thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_SKIP_RPATH ON)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
foreach(archive pugixml ssl crypto yaml nettle re2 z zstd lzma lz4 bz2 archive squashfs nghttp2 dw elf)
  find_library(${archive}_archive lib${archive}.a REQUIRED)
endforeach()
find_package(Threads REQUIRED)

# Designated initialisers leave members at their defaults on purpose.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
if(GPUVET_SANITIZE STREQUAL "thread")
  add_compile_options(-O0 -g1 -fsanitize=thread)
  add_link_options(-fsanitize=thread)
elseif(GPUVET_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
else()
  add_compile_options(-O2 -ffunction-sections -fdata-sections -fstack-protector-strong)
  add_compile_definitions(NDEBUG)
  # A static libstdc++ keeps the binary portable, and each worker small and quick to start.
  add_link_options(-static-libstdc++ -static-libgcc LINKER:--gc-sections,--as-needed,-z,relro,-z,now)
endif()

# Most of a file's time to build and to lint is that of its headers, so a folder's files are compiled in batches.
# Private names must therefore differ within a folder. A whole folder at once is a third cheaper, but slow to build again.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 13 CACHE STRING "Files in a batch, or 0 for a whole folder")

# One library for each folder of src/, with the folders that it may use.
function(gpuvet_folder name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(${name} STATIC ${sources})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON)
  target_include_directories(${name} PUBLIC src)
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

gpuvet_folder(base ${z_archive} ${zstd_archive} ${lzma_archive} Threads::Threads)
gpuvet_folder(model base ${re2_archive})
gpuvet_folder(binary model)
gpuvet_folder(worker model)
gpuvet_folder(sources binary worker ${pugixml_archive} ${nghttp2_archive} ${CMAKE_DL_LIBS})
gpuvet_folder(checks model)
gpuvet_folder(exporter model ${ssl_archive} ${crypto_archive} ${yaml_archive} ${nettle_archive} ${CMAKE_DL_LIBS})
gpuvet_folder(explain model)
gpuvet_folder(compat binary ${archive_archive} ${squashfs_archive} ${lz4_archive} ${bz2_archive} ${nettle_archive}
              ${z_archive} ${zstd_archive} ${lzma_archive})
gpuvet_folder(control worker)
gpuvet_folder(stress worker ${CMAKE_DL_LIBS})
gpuvet_folder(render model)
gpuvet_folder(profile binary render ${dw_archive} ${elf_archive} ${z_archive} ${zstd_archive} ${lzma_archive}
              ${bz2_archive})
gpuvet_folder(cli sources checks explain compat exporter control stress render profile)
# The first two compile a library's implementation, by a macro that must come before its header. In a batch, g++ takes
# the third for a header, and warns of its private types.
set_source_files_properties(src/base/format.cpp src/model/toml_file.cpp src/exporter/http_server.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(cli PUBLIC GPUVET_VERSION="${PROJECT_VERSION}")

# The rules of `explain` go into the program as text.
file(GLOB rule_paths CONFIGURE_DEPENDS src/explain/rules/*.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${rule_paths})
foreach(path ${rule_paths})
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND rule_files "{\"${name}\", R\"toml(${text})toml\"sv},\n")
endforeach()
configure_file(src/explain/builtin_rules.cpp.in builtin_rules.cpp @ONLY)
target_sources(explain PRIVATE ${PROJECT_BINARY_DIR}/builtin_rules.cpp)
set_source_files_properties(${PROJECT_BINARY_DIR}/builtin_rules.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The library that loads into a job needs only the C library. It and the report's page go into the program as bytes.
file(GLOB inject_sources CONFIGURE_DEPENDS src/inject/*.cpp)
add_library(gpuvet-inject MODULE ${inject_sources})
target_include_directories(gpuvet-inject PRIVATE src)
target_compile_options(gpuvet-inject PRIVATE -O2 -fno-exceptions -fno-sanitize=all -U_GLIBCXX_ASSERTIONS)
target_link_options(gpuvet-inject PRIVATE -s -fno-sanitize=all LINKER:--as-needed,-z,nodelete,--no-undefined,--exclude-libs,ALL)
target_link_libraries(gpuvet-inject PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
file(CONFIGURE OUTPUT no-rpath.cmake CONTENT "file(RPATH_REMOVE FILE libgpuvet-inject.so)")
add_custom_command(TARGET gpuvet-inject POST_BUILD COMMAND ${CMAKE_COMMAND} -P no-rpath.cmake)
# ccache cannot see what .incbin reads, so this one file is assembled without it.
add_custom_command(OUTPUT embedded.o DEPENDS gpuvet-inject src/profile/embedded.s src/profile/report/page.html
                   COMMAND ${CMAKE_CXX_COMPILER} -c -I. -I${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/src/profile/embedded.s)
target_sources(profile PRIVATE embedded.o)

add_executable(gpuvet src/cli/main.cpp)
target_link_libraries(gpuvet PRIVATE cli)

# It writes the man pages, the completions and docs/commands.md, and is not installed itself.
gpuvet_folder(manual cli)
add_executable(gpuvet-manual src/manual/main.cpp)
target_link_libraries(gpuvet-manual PRIVATE manual)
add_custom_command(OUTPUT manual/commands.md COMMAND gpuvet-manual manual DEPENDS gpuvet-manual)
add_custom_target(product ALL DEPENDS gpuvet manual/commands.md)

include(cmake/install.cmake)

if(GPUVET_TESTS)
  add_subdirectory(tests)
endif()
