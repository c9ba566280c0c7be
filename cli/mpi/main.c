/* diabolo-mpi: the same commands, on the ranks that an MPI launcher has started. */

#include "common/message.h"
#include "common/ranks.h"
#include "dispatch.h"
#include "mpi/cpus.h"

#include <diabolo/mpi.h>
#include <stdlib.h>

static bool check_binding(host_cpus cpus, dia_error *hint) {
    char host[MPI_MAX_PROCESSOR_NAME] = "";
    MPI_Get_processor_name(host, &(int){0});
    return cpus.bound >= cpus.usable ||
           fail(hint,
                "the ranks on %s are bound to %d of its %d CPUs; to use them all, give mpirun --bind-to none, "
                "or srun --cpus-per-task",
                host, cpus.bound, cpus.usable);
}

static int run_rank(int argc, const char **argv) {
    dia_error hint;
    host_cpus cpus = survey_cpus(MPI_COMM_WORLD);
    launch.threads = cpus.own;
    launch.idle_hint = ranks_agree(check_binding(cpus, &hint), &hint) ? NULL : hint.message;
    if (!is_root() && freopen("/dev/null", "w", stdout))
        divert_messages(stdout);
    int status = run_program(argc, argv);
    launch.idle_hint = NULL;
    return status;
}

/* MPI's own failures, and a rank that dies, end the job through the launcher. */
int main(int argc, char **argv) {
    dia_error error;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &(int){0});
    if (!(launch.ranks = dia_ranks_from_mpi(MPI_COMM_WORLD, &error)))
        MPI_Abort(MPI_COMM_WORLD, report(&error));
    int status = run_rank(argc, (const char **)argv);
    /* A launcher kills all ranks once one has left with a failure, so none leaves before the root has finished. */
    MPI_Barrier(MPI_COMM_WORLD);
    dia_ranks_free(launch.ranks);
    MPI_Finalize();
    return status;
}
