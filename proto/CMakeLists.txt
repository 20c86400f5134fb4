set(DOPPIO_PROTOC "" CACHE FILEPATH
  "A protoc of the library's version that runs on this machine, for cross builds")
set(protoc protobuf::protoc)
if(DOPPIO_PROTOC)
  set(protoc ${DOPPIO_PROTOC})
endif()

set(generated ${PROJECT_BINARY_DIR}/generated)
set(stem ${generated}/doppio/proto/doppio)
# Protobuf keeps one table of file names per process, so ours is known there by a path of its own.
configure_file(doppio.proto ${stem}.proto COPYONLY)
add_custom_command(OUTPUT ${stem}.pb.cc ${stem}.pb.h
  COMMAND ${protoc} --proto_path=${generated} --cpp_out=dllexport_decl=DOPPIO_PROTO_API:${generated}
          ${stem}.proto
  COMMAND ${CMAKE_COMMAND} -DHEADER=${stem}.pb.h -P ${CMAKE_CURRENT_SOURCE_DIR}/define_export.cmake
  DEPENDS ${stem}.proto define_export.cmake
  VERBATIM)
add_custom_target(doppio_proto DEPENDS ${stem}.pb.cc ${stem}.pb.h)
add_dependencies(doppio_library doppio_proto)

target_sources(doppio_library PRIVATE ${stem}.pb.cc)
set_source_files_properties(${stem}.pb.cc TARGET_DIRECTORY doppio_library
  PROPERTIES GENERATED TRUE COMPILE_OPTIONS $<IF:$<CXX_COMPILER_ID:MSVC>,/w,-w>)
target_include_directories(doppio_library SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(doppio_library PUBLIC protobuf::libprotobuf)
