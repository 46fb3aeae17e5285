# The settings that every target shares, and the functions that declare one.

set(QUANTD_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

# Cross compilers come out later, and only the tests use one.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16
   AND NOT CMAKE_CROSSCOMPILING)
  message(FATAL_ERROR "${CMAKE_CXX_COMPILER} is GCC ${CMAKE_CXX_COMPILER_VERSION}, but Quantd needs "
    "GCC 16; delete the build folder, and set CXX to it or let ./dev fetch it")
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The libraries also go into Python's extension, where nothing replaces their functions.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_library(quantd_options INTERFACE)
# A fused multiply-add would skip a rounding that the operators define.
target_compile_options(quantd_options INTERFACE
  $<BUILD_INTERFACE:$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off -fno-semantic-interposition
                                              -Wall -Wextra -Wno-missing-field-initializers>>)
# Debian's Abseil includes <ciso646>, which the C++ library answers with a #warning in every file.
target_compile_options(quantd_options INTERFACE $<BUILD_INTERFACE:$<$<COMPILE_LANGUAGE:CXX>:-Wno-cpp>>)
# Clang 18 changed the mangled names of some templates in Abseil, which Debian builds with GCC.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  target_compile_options(quantd_options INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-fclang-abi-compat=17>)
endif()
if(QUANTD_SANITIZE)
  target_compile_options(quantd_options INTERFACE
    $<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${QUANTD_SANITIZE} -fno-sanitize-recover=all -g1>)
  target_link_options(quantd_options INTERFACE -fsanitize=${QUANTD_SANITIZE})
endif()

# For files whose plain loops go over whole tensors. At -O2, GCC vectorizes no loop whose arrays
# might overlap.
function(quantd_vectorize)
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS -O3)
endfunction()

# Lets a target, and those that link it, include the headers of the layer that it is declared in. The
# project's root is on no include path, so a layer cannot include one that it does not link.
function(quantd_join_layer name)
  cmake_path(RELATIVE_PATH CMAKE_CURRENT_SOURCE_DIR BASE_DIRECTORY ${PROJECT_SOURCE_DIR}
    OUTPUT_VARIABLE folder)
  string(REGEX MATCH "^(client/)?[^/]+" layer ${folder})
  string(REPLACE / _ root ${layer})
  set(root ${PROJECT_BINARY_DIR}/layers/${root})
  file(MAKE_DIRECTORY ${root}/client)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${layer} ${root}/${layer} SYMBOLIC)
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${root}>)
endfunction()

# For a folder in which each file defines a function of its own name. Adds the files to a target, and
# gives `listing`, one of its sources, their names with commas as the macro `macro`.
function(quantd_list_files name folder listing macro)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*.cc)
  target_sources(${name} PRIVATE ${files})
  list(TRANSFORM files REPLACE ".*/(.+)\\.cc" "\\1")
  list(JOIN files "," names)
  set_source_files_properties(${listing} PROPERTIES COMPILE_DEFINITIONS ${macro}=${names})
endfunction()

# quantd_library(name SOURCES file... LINKS target...)
function(quantd_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS")
  add_library(${name} STATIC ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC quantd_options ${arg_LINKS})
  quantd_join_layer(${name})
endfunction()

# quantd_program(name SOURCES file... LINKS target...)
function(quantd_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE quantd_options ${arg_LINKS})
  quantd_join_layer(${name})
endfunction()
