/* piped LINE: runs a program whose standard input is a pipe of Windows' own, filled from this one's.
 * Wine cannot cancel a read from a pipe of the host. */
#include <windows.h>

static DWORD WINAPI forward(void *pipe) {
    char block[4096];
    for (DWORD size; ReadFile(GetStdHandle(STD_INPUT_HANDLE), block, sizeof block, &size, NULL) && size;)
        WriteFile(pipe, block, size, &size, NULL);
    return !CloseHandle(pipe);
}

int main(int count, char **words) {
    HANDLE filled;
    STARTUPINFOA start = {sizeof start, .dwFlags = STARTF_USESTDHANDLES, .hStdOutput = GetStdHandle(STD_OUTPUT_HANDLE),
                          .hStdError = GetStdHandle(STD_ERROR_HANDLE)};
    PROCESS_INFORMATION child;
    DWORD status = 127;
    if (count > 1 && CreatePipe(&start.hStdInput, &filled, NULL, 0) &&
        SetHandleInformation(start.hStdInput, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) &&
        CreateProcessA(NULL, words[1], NULL, NULL, TRUE, 0, NULL, NULL, &start, &child) &&
        CreateThread(NULL, 0, forward, filled, 0, NULL) &&
        WaitForSingleObject(child.hProcess, INFINITE) == WAIT_OBJECT_0)
        GetExitCodeProcess(child.hProcess, &status);
    return (int)status;
}
