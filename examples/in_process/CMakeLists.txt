cmake_minimum_required(VERSION 4.4)
project(InProcess CXX)

find_package(Quantd 0.1 REQUIRED COMPONENTS runtime)

add_executable(in_process main.cc)
target_link_libraries(in_process PRIVATE Quantd::runtime)
