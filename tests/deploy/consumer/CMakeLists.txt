# A project of its own, as a user would write one.
cmake_minimum_required(VERSION 4.4)
project(Consumer CXX)

find_package(Quantd 0.1 REQUIRED)

add_executable(consumer main.cc)
target_link_libraries(consumer PRIVATE Quantd::client)
