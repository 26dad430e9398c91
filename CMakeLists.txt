# Runs the shipped specs from CTest. With no GPU: cmake -B build "-DHITRUN_ARGS=--sim;mi300x:4"
cmake_minimum_required(VERSION 3.16)
project(hitrun NONE)

set(HITRUN_ARGS "" CACHE STRING "Options of hitrun, as a list")

enable_testing()
find_package(Hitrun REQUIRED HINTS "${CMAKE_CURRENT_SOURCE_DIR}/cmake")
hitrun_discover_tests(PATHS specs ARGS ${HITRUN_ARGS})
