find_package(GTest REQUIRED)
find_library(RAPIDCHECK rapidcheck REQUIRED)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE cli GTest::gtest_main ${RAPIDCHECK})
target_compile_options(unit_tests PRIVATE -O0)

# The simulated driver, under the real one's name, for LD_LIBRARY_PATH.
add_library(nvidia-ml SHARED sim/scenario.cpp sim/nvml.cpp)
target_include_directories(nvidia-ml PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_options(nvidia-ml PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(nvidia-ml PROPERTIES SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
