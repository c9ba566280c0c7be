# Only these link MPI: a library that makes ranks of a communicator, and the command on top of it.
find_package(MPI 3 QUIET COMPONENTS C)
if(NOT MPI_FOUND)
    message(NOTICE "MPI is not installed, so diabolo-mpi is not built.")
    return()
endif()

add_library(diabolo_mpi SHARED src/mpi/transport.c)
set_target_properties(diabolo_mpi PROPERTIES OUTPUT_NAME diabolo-mpi VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR} BUILD_RPATH_USE_ORIGIN ON)
target_link_libraries(diabolo_mpi PUBLIC diabolo MPI::MPI_C)

if(DIABOLO_CLI)
    add_executable(diabolo_mpi_command cli/mpi/main.c cli/mpi/cpus.c)
    set_target_properties(diabolo_mpi_command PROPERTIES OUTPUT_NAME diabolo-mpi BUILD_RPATH_USE_ORIGIN ON)
    target_link_libraries(diabolo_mpi_command PRIVATE diabolo_commands diabolo_mpi)
endif()

# The tests build this against an installed library. Here it meets the compiler's warnings and the linters.
if(DIABOLO_TESTS)
    add_library(mpi_test_program OBJECT tests/mpi/shards.c)
    target_link_libraries(mpi_test_program PRIVATE diabolo_mpi)
endif()
