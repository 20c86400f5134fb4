file(GLOB sources CONFIGURE_DEPENDS caffe2_plans/*.cc)
target_sources(doppio_library PRIVATE ${sources})

option(DOPPIO_ONNX "Look for ONNX Runtime, for its backend" ${PROJECT_IS_TOP_LEVEL})

# Adds a folder's sources to the library, with flags that do not reach its other sources.
function(doppio_add_optional_part name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cc)
  add_library(doppio_${name} OBJECT ${sources})
  doppio_compiler_options(doppio_${name})
  set_target_properties(doppio_${name} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_definitions(doppio_${name} PRIVATE
    DOPPIO_BUILDING $<$<BOOL:${BUILD_SHARED_LIBS}>:DOPPIO_SHARED>)
  target_include_directories(doppio_${name} PRIVATE
    ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/core/include)
  target_sources(doppio_library PRIVATE $<TARGET_OBJECTS:doppio_${name}>)
endfunction()

# ONNX's import and export need no library, only the operators that its models are made of.
if("standard" IN_LIST DOPPIO_BUILT_FAMILIES AND "sequence" IN_LIST DOPPIO_BUILT_FAMILIES)
  doppio_add_optional_part(onnx)
  # They run once for a model, so they are built for size, which is also quicker.
  target_compile_options(doppio_onnx PRIVATE $<$<NOT:$<BOOL:${MSVC}>>:-Os>)
else()
  target_sources(doppio_library PRIVATE no_onnx.cc)
endif()

if(DOPPIO_ONNX AND TARGET doppio_onnx AND "onnxifi" IN_LIST DOPPIO_BUILT_FAMILIES)
  # A private copy ties the program to its folder, so it is used only when it is named.
  find_path(DOPPIO_ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h
    PATHS $ENV{ONNXRUNTIME_ROOT}/include PATH_SUFFIXES onnxruntime onnxruntime/core/session)
  find_library(DOPPIO_ONNXRUNTIME_LIBRARY onnxruntime PATHS $ENV{ONNXRUNTIME_ROOT}/lib)

  if(DOPPIO_ONNXRUNTIME_INCLUDE_DIR AND DOPPIO_ONNXRUNTIME_LIBRARY AND NOT WIN32)
    doppio_add_optional_part(onnxruntime)
    target_include_directories(doppio_onnxruntime SYSTEM PRIVATE ${DOPPIO_ONNXRUNTIME_INCLUDE_DIR})
    target_compile_definitions(doppio_onnxruntime PRIVATE
      DOPPIO_ONNXRUNTIME_LIBRARY="${DOPPIO_ONNXRUNTIME_LIBRARY}")
    # conda-forge's build needs the newer C++ library beside it. A process has only one, so programs
    # must start with that, although they load ONNX Runtime later or never.
    cmake_path(GET DOPPIO_ONNXRUNTIME_LIBRARY PARENT_PATH folder)
    if(EXISTS ${folder}/libstdc++.so.6 AND NOT folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
      target_link_options(doppio INTERFACE $<BUILD_INTERFACE:LINKER:-rpath,${folder}>)
    endif()
  endif()
endif()

if(NOT TARGET doppio_onnxruntime AND "onnxifi" IN_LIST DOPPIO_BUILT_FAMILIES)
  target_sources(doppio_library PRIVATE no_onnxruntime.cc)
endif()
