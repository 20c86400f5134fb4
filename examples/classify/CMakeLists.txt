# Built only where stb_image is installed as a library, as Debian's libstb-dev does.
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb)
find_library(STB_LIBRARY stb)
if(STB_INCLUDE_DIR AND STB_LIBRARY)
  add_executable(classify classify.cc)
  doppio_compiler_options(classify)
  target_include_directories(classify SYSTEM PRIVATE ${STB_INCLUDE_DIR})
  target_link_libraries(classify PRIVATE doppio::doppio ${STB_LIBRARY})
endif()
