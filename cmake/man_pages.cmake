# A man page for the command, and one for each subcommand, from their own help.
find_program(DIABOLO_HELP2MAN help2man)
if(NOT DIABOLO_HELP2MAN OR CMAKE_CROSSCOMPILING OR DIABOLO_SANITIZE)
    return()
endif()

function(diabolo_man_page name help_option purpose)
    set(page ${PROJECT_BINARY_DIR}/man/${name}.1)
    add_custom_command(
        OUTPUT ${page} DEPENDS diabolo_command VERBATIM
        COMMAND ${CMAKE_COMMAND} -E make_directory man
        COMMAND ${DIABOLO_HELP2MAN} --no-info --name=${purpose} --help-option=${help_option}
                --version-string=${PROJECT_VERSION} --include=${PROJECT_SOURCE_DIR}/packaging/man_sections.txt
                --output=${page} $<TARGET_FILE:diabolo_command>)
    add_custom_target(man_${name} ALL DEPENDS ${page})
    install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endfunction()

diabolo_man_page(diabolo --help "run and train vision and audio networks from ONNX files")
foreach(command run train recalibrate quantise inspect bench check)
    diabolo_man_page(diabolo-${command} "${command} --help" "the ${command} command")
endforeach()
