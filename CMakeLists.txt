cmake_minimum_required(VERSION 3.22)
project(gpuvet VERSION 0.1.0 LANGUAGES CXX)

option(GPUVET_TESTS "Build the unit tests and the simulated driver" OFF)
option(GPUVET_STATIC "Link the libraries statically, as releases do" OFF)
option(GPUVET_SQUASHFS "Read squashfs and SIF images, if libsquashfs is there" ON)
set(GPUVET_SANITIZE "" CACHE STRING "With clang: address, which adds UBSan and the fuzzers; or thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_program(CCACHE ccache)
if(CCACHE)
  # With paths taken from the top of the source, a clone in another folder finds the same objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()
include(cmake/libraries.cmake)

# Designated initialisers leave members at their defaults on purpose.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
if(GPUVET_SANITIZE STREQUAL "thread")
  add_compile_options(-O0 -g1 -fsanitize=thread)
  add_link_options(-fsanitize=thread)
elseif(GPUVET_SANITIZE)
  # With a message for each use of a pointer, and as a PIE, the program has 60 MB of data to relocate at each start.
  add_compile_options(-O0 -g1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
                      -fsanitize-trap=null,alignment,pointer-overflow -fno-sanitize=vptr,function -fno-pie)
  string(APPEND CMAKE_EXE_LINKER_FLAGS " -no-pie")
  add_link_options(-fsanitize=address,undefined)
else()
  if(NOT CMAKE_BUILD_TYPE)
    add_compile_options(-O2)
    add_compile_definitions(NDEBUG)
  endif()
  add_compile_options(-ffunction-sections -fdata-sections -fstack-protector-strong)
  add_link_options(LINKER:--gc-sections,--as-needed,-z,relro,-z,now)
endif()
if(GPUVET_STATIC)
  set(CMAKE_SKIP_RPATH ON)
  # A static libstdc++ keeps the binary portable, and each worker small and quick to start.
  add_link_options(-static-libstdc++ -static-libgcc)
else()
  # Libraries under a prefix are then found without LD_LIBRARY_PATH, which schedulers do not pass to their hooks.
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()

include(cmake/batches.cmake)

# These are compiled alone. The first two compile a library's implementation, by a macro that must come before its
# header. In a batch, g++ takes the third for a header, and warns of its private types. The fourth has large headers that no other needs.
set(unbatched src/base/format.cpp src/base/toml_file.cpp src/features/monitor/http_server.cpp
    src/schedulers/kubernetes/api_client.cpp)

# Appends to the list `result` one batch with the sources of these folders of src/.
function(add_folders result name)
  foreach(folder ${ARGN})
    file(GLOB_RECURSE found CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/${folder}/*.cpp)
    list(APPEND sources ${found})
  endforeach()
  list(FILTER sources EXCLUDE REGEX "/(main|squashfs|squashfs_absent)\\.cpp$")
  list(REMOVE_ITEM sources ${unbatched})
  add_batch(${result} ${name} ${sources})
  set(${result} ${${result}} PARENT_SCOPE)
endfunction()

# Each batch has about 10,000 lines.
add_folders(batches core base snapshot worker findings binary state checks)
add_folders(batches node sources node schedulers)
add_folders(batches explain features/collectives features/explain)
add_folders(batches compat features/compat features/stress)
add_folders(batches profile features/profile)
add_folders(batches jobs features/bundle features/fleet features/hangs features/jobs)
add_folders(batches cli features/monitor features/drain features/reset cli)

# All of gpuvet but main(), which the tests and the manual's writer link too.
add_library(program STATIC ${batches} ${unbatched})
target_include_directories(program PUBLIC src)
target_compile_definitions(program PUBLIC GPUVET_VERSION="${PROJECT_VERSION}")
target_link_libraries(program PUBLIC lib::headers lib::archive lib::dw lib::ssl lib::nettle lib::nghttp2 lib::pugixml lib::re2
                      lib::yaml lib::utf8proc lib::z lib::zstd lib::lzma Threads::Threads ${CMAKE_DL_LIBS})
if(TARGET lib::squashfs)
  target_sources(program PRIVATE src/features/compat/squashfs.cpp)
  target_link_libraries(program PUBLIC lib::squashfs)
else()
  message(WARNING "Building without libsquashfs: gpuvet compat will refuse squashfs and SIF images.")
  target_sources(program PRIVATE src/features/compat/squashfs_absent.cpp)
endif()

# The catalogue becomes C++ tables. That happens here, so that clang-tidy has them without a build.
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
file(GLOB catalogue_paths CONFIGURE_DEPENDS src/findings/catalogue/*.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${catalogue_paths} scripts/compile_catalogue.py)
execute_process(COMMAND ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/scripts/compile_catalogue.py
                        ${PROJECT_SOURCE_DIR}/src/findings/catalogue ${PROJECT_BINARY_DIR}/catalogue
                COMMAND_ERROR_IS_FATAL ANY)
target_include_directories(program PUBLIC ${PROJECT_BINARY_DIR}/catalogue)

# The rules of `explain` go into the program as text.
file(GLOB rule_paths CONFIGURE_DEPENDS src/features/explain/rules/*.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${rule_paths})
foreach(path ${rule_paths})
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND rule_files "{\"${name}\", R\"toml(${text})toml\"sv},\n")
endforeach()
configure_file(src/features/explain/builtin_rules.cpp.in builtin_rules.cpp @ONLY)
target_sources(program PRIVATE ${PROJECT_BINARY_DIR}/builtin_rules.cpp)

# The library that loads into a job needs only the C library. It and the report's page go into the program as bytes.
file(GLOB inject_sources CONFIGURE_DEPENDS src/inject/*.cpp)
add_library(gpuvet-inject MODULE ${inject_sources})
target_include_directories(gpuvet-inject PRIVATE src)
target_compile_options(gpuvet-inject PRIVATE -O2 -fPIC -fno-exceptions -fno-sanitize=all -U_GLIBCXX_ASSERTIONS)
target_link_options(gpuvet-inject PRIVATE -s -fno-sanitize=all -static-libstdc++ -static-libgcc
                    LINKER:--as-needed,-z,nodelete,--no-undefined,--exclude-libs,ALL)
target_link_libraries(gpuvet-inject PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
file(CONFIGURE OUTPUT no-rpath.cmake CONTENT "file(RPATH_REMOVE FILE libgpuvet-inject.so)")
add_custom_command(TARGET gpuvet-inject POST_BUILD COMMAND ${CMAKE_COMMAND} -P no-rpath.cmake)
set(page ${PROJECT_SOURCE_DIR}/src/features/profile/report/page)
file(GLOB page_parts CONFIGURE_DEPENDS ${page}/*.html ${page}/*.css ${page}/*.js)
add_custom_command(OUTPUT report-page.html DEPENDS ${page_parts} cmake/join_page.cmake
                   COMMAND ${CMAKE_COMMAND} -DFOLDER=${page} -DOUTPUT=report-page.html -P ${PROJECT_SOURCE_DIR}/cmake/join_page.cmake)
# ccache cannot see what .incbin reads, so this one file is assembled without it.
add_custom_command(OUTPUT embedded.o DEPENDS gpuvet-inject src/features/profile/embedded.s ${PROJECT_BINARY_DIR}/report-page.html
                   COMMAND ${CMAKE_CXX_COMPILER} -c -I. ${PROJECT_SOURCE_DIR}/src/features/profile/embedded.s)
target_sources(program PRIVATE embedded.o)

add_library(main OBJECT src/cli/main.cpp)
target_link_libraries(main PUBLIC program)
add_executable(gpuvet)
target_link_libraries(gpuvet PRIVATE main)

# It writes the man pages, the completions and docs/reference/commands.md, and is not installed itself.
file(GLOB manual_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/manual/*.cpp)
add_batch(manual_batches manual ${manual_sources})
add_executable(gpuvet-manual ${manual_batches})
target_link_libraries(gpuvet-manual PRIVATE program)
add_custom_command(OUTPUT manual/commands.md COMMAND gpuvet-manual manual DEPENDS gpuvet-manual)
add_custom_target(product ALL DEPENDS gpuvet manual/commands.md)

include(cmake/install.cmake)

if(GPUVET_TESTS)
  add_subdirectory(tests)
endif()
