# A stand-in for CANN: shared libraries under CANN's own names, in one folder for each release.
# The folder's name tells them which release they are.

set(CANN_STAND_IN_DIR ${CMAKE_CURRENT_BINARY_DIR} PARENT_SCOPE)

# The state that the libraries share, and the tests' control of it. It has none of CANN's symbols.
add_library(stand_in SHARED aclnn.cc machine.cc)
target_link_libraries(stand_in PUBLIC quantd_options PRIVATE quantd_tensor Threads::Threads)

quantd_library(stand_in_numerics SOURCES numerics.cc LINKS quantd_reference)
target_compile_options(stand_in_numerics PRIVATE -O2)

foreach(part runtime nnopbase cast static_ops dynamic_ops quant_matmul retired)
  add_library(stand_in_${part} OBJECT ${part}.cc)
  target_link_libraries(stand_in_${part} PUBLIC stand_in stand_in_numerics)
endforeach()

# cann_library(release name PARTS part... [WITHOUT operator...])
function(cann_library release name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "PARTS;WITHOUT")
  set(target stand_in_${release}_${name})
  set(exports ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  foreach(operator IN LISTS arg_WITHOUT)
    string(APPEND hidden "${operator}; ${operator}GetWorkspaceSize; ")
  endforeach()
  file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: acl*; local: ${hidden} *; };")

  list(TRANSFORM arg_PARTS PREPEND stand_in_)
  add_library(${target} MODULE)
  target_link_libraries(${target} PRIVATE ${arg_PARTS})
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${release} LINK_DEPENDS ${exports})
  add_dependencies(cann_stand_in ${target})
endfunction()

add_custom_target(cann_stand_in)

# From the newest release back, with the operators that each one brought.
set(new_in_9.2 aclnnFlatQuantV3 aclnnDynamicMxQuantV3)
set(new_in_9.1 aclnnFlatQuantV2 aclnnDynamicQuantV4 aclnnDynamicMxQuantV2 aclnnAntiMxQuant)
set(later "")
foreach(release 9.2 9.1 9.0 8.5)
  cann_library(${release} acl_rt PARTS runtime)
  cann_library(${release} nnopbase PARTS nnopbase)
  cann_library(${release} opapi_math PARTS cast)
  cann_library(${release} opapi_nn PARTS static_ops dynamic_ops quant_matmul WITHOUT ${later})
  cann_library(${release} opapi PARTS retired)
  list(APPEND later ${new_in_${release}})
endforeach()

# The layout from before 8.5. Its sources are not open, so it has 8.5's checks and fewer operators.
cann_library(old ascendcl PARTS runtime WITHOUT aclsysGetVersionStr)
cann_library(old nnopbase PARTS nnopbase)
cann_library(old opapi PARTS cast static_ops dynamic_ops
  WITHOUT ${later} aclnnAscendQuantV3 aclnnTransQuantParamV3 aclnnDynamicQuantV3)
