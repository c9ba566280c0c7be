# Headers, libraries, the command, and the files for pkg-config and CMake. All find each other by relative paths.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(DIRECTORY include/diabolo TYPE INCLUDE PATTERN mpi.h EXCLUDE)
install(TARGETS diabolo diabolo_static EXPORT diabolo INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/diabolo.pc.in diabolo.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/diabolo.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/diabolo)
write_basic_package_version_file(diabolo-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT diabolo NAMESPACE diabolo:: FILE diabolo-targets.cmake DESTINATION ${config_dir})
install(FILES packaging/diabolo-config.cmake ${PROJECT_BINARY_DIR}/diabolo-config-version.cmake DESTINATION ${config_dir})

if(DIABOLO_CLI)
    file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_target_properties(diabolo_command PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
    install(TARGETS diabolo_command)
    install(FILES packaging/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME diabolo)
    include(cmake/man_pages.cmake)
endif()

if(TARGET diabolo_mpi)
    set_target_properties(diabolo_mpi PROPERTIES INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS diabolo_mpi COMPONENT mpi)
    install(FILES include/diabolo/mpi.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/diabolo COMPONENT mpi)
    configure_file(cmake/diabolo-mpi.pc.in diabolo-mpi.pc @ONLY)
    install(FILES ${PROJECT_BINARY_DIR}/diabolo-mpi.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT mpi)
endif()
if(TARGET diabolo_mpi_command)
    set_target_properties(diabolo_mpi_command PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib} INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS diabolo_mpi_command COMPONENT mpi)
endif()

include(cmake/deb.cmake)
