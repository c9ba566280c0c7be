# Headers, libraries, the command and a pkg-config file. All find each other by relative paths.
include(GNUInstallDirs)

install(DIRECTORY include/diabolo TYPE INCLUDE)
install(TARGETS diabolo diabolo_static)

file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/diabolo.pc.in diabolo.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/diabolo.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(DIABOLO_CLI)
    file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_target_properties(diabolo_command PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
    install(TARGETS diabolo_command)
endif()
