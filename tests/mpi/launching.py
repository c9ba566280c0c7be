"""Starts ranks on this host, which talk through shared memory or through TCP on the loopback interface."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

BUILD = Path(os.environ.get("DIABOLO_COMMAND", Path(__file__).parents[2] / "build" / "diabolo")).resolve().parent
TRANSPORTS = {"memory": "self,vader", "tcp": "self,tcp"}
SETTINGS = {
    "pml": "ob1",
    "btl_tcp_if_include": "lo",
    "oob_tcp_if_include": "lo",
    "btl_vader_single_copy_mechanism": "none",  # containers forbid reading another process's memory
    "mpi_yield_when_idle": "1",
    "orte_execute_quiet": "1",
}


def mpirun(*programs, transport="memory", binding="none"):
    """The words that start one rank for each program, which is a list of words."""
    settings = SETTINGS | {"btl": TRANSPORTS[transport]}
    words = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", binding]
    words += [word for setting in settings.items() for word in ("--mca", *setting)]
    return words + [str(word) for program in programs for word in (":", "-n", 1, *program)][1:]


class Job:
    """diabolo-mpi, in a scratch folder."""

    def __init__(self, folder):
        self.folder = folder

    def start(self, *each_ranks_arguments, **options):
        words = mpirun(*([BUILD / "diabolo-mpi", *arguments] for arguments in each_ranks_arguments), **options)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(words, cwd=self.folder, text=True, **pipes)

    def call(self, *each_ranks_arguments, **options):
        return finish(self.start(*each_ranks_arguments, **options))

    def ok(self, count, *arguments, **options):
        """Standard output, after checking for success in silence."""
        status, output, errors = self.call(*[arguments] * count, **options)
        assert (status, errors) == (0, "")
        return output

    def refused(self, *each_ranks_arguments, status=1, **options):
        """The one line on standard error."""
        found, _, errors = self.call(*each_ranks_arguments, **options)
        assert found == status and errors.startswith("diabolo: ") and errors.count("\n") == 1, errors
        return errors


def finish(launcher, seconds=30):
    """Its status, standard output and standard error. A launcher that hangs is told to end its ranks."""
    try:
        output, errors = launcher.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        launcher.terminate()
        launcher.communicate()
        raise
    return launcher.returncode, output, errors


def process_of_rank(launcher, rank):
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended meanwhile
            is_child = f"PPid:\t{launcher.pid}\n" in (process / "status").read_text()
            if is_child and f"OMPI_COMM_WORLD_RANK={rank}\0".encode() in (process / "environ").read_bytes():
                return int(process.name)
    raise LookupError(f"rank {rank} is not running")
