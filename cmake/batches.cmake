# Most of a file's time to build and to lint is that of its headers and their templates, so the files of several folders
# are compiled as one batch. Private names in one namespace must therefore differ within a batch. Every build has the same
# batches: with others, a missing include or a clash of names would show only there.

# Writes a file that includes the given sources, and appends its path to the list `result`. CMake's own unity builds
# write absolute paths, with which no cache can serve a clone in another folder. Only in a file whose name holds
# "UnifiedSource" does clang's analyser look into the included sources.
function(add_batch result name)
  set(lines ${ARGN})
  # The search for includes begins in src/.
  list(TRANSFORM lines REPLACE "^tests/" "../tests/")
  list(TRANSFORM lines REPLACE "^src/" "")
  list(TRANSFORM lines REPLACE ".+" "#include \"\\0\"  // NOLINT\n")
  list(JOIN lines "" text)
  set(path ${PROJECT_BINARY_DIR}/batches/UnifiedSource-${name}-0.cpp)
  file(CONFIGURE OUTPUT ${path} CONTENT "${text}")
  set(${result} ${${result}} ${path} PARENT_SCOPE)
endfunction()
